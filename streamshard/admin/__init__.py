"""Inspecting and administering an app from outside its regions: status, dead letters and reset."""
