// The form that asks for the bearer token.

import { card, field, h, notice } from "./dom.js";

const PASTED = /^\s*(?:authorization:\s*)?(?:bearer\s+)?([!-~]+)\s*$/i;

export function signInView(wasRefused, signIn) {
  function submit(event) {
    event.preventDefault();
    const input = event.target.elements.token;
    const token = PASTED.exec(input.value)?.[1];
    if (token) return signIn(token);
    input.setCustomValidity("A token has no spaces, and only ASCII characters.");
    input.reportValidity();
  }
  const input = h("input", {
    type: "password",
    name: "token",
    required: true,
    autocomplete: "current-password",
    input: (event) => event.target.setCustomValidity(""),
  });
  const hint = h("p.muted", "It is the value of STREAMSHARD_HTTP_TOKEN, and is kept until you sign out or close this tab.");
  const form = h(
    "form.stack",
    { submit },
    h("div", { role: "alert" }, wasRefused ? notice("bad", "That token was refused.") : hint),
    h("div.row.fields", field("Token", input), h("button.primary", "Sign in")),
  );
  return h("div.login", card("Sign in to this server", form));
}
