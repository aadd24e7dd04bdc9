"""Made-up flights, in the columns of the demo's file."""

import random


def write_flights(path, count, aircraft=40):
    """Returns the `flight-log` values that each aircraft should emit, in order."""
    chance, log = random.Random(count), {}
    lines = ["year,dep_time,arr_delay,tailnum,dest,distance"]
    for _ in range(count):
        tail = chance.choice(["NA", *(f"N{number:03}" for number in range(1, aircraft))])
        times = chance.choice(["NA,NA", "517,NA", f"1200,{chance.randint(-30, 90)}"])
        to, distance = chance.choice(["ATL", "ORD", "IAH", "LAX"]), chance.randint(100, 3000)
        lines.append(f"2013,{times},{tail},{to},{distance}")
        flown = log.setdefault(tail, [])
        miles = distance + (flown[-1]["miles"] if flown else 0)
        flown.append({"flight": len(flown) + 1, "to": to, "miles": miles})
    path.write_text("\n".join(lines) + "\n")
    return log
