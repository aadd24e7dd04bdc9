// Asks before an action, and then tells its outcome in the same place.

import { button, h, notice, patch } from "./dom.js";
import { visible } from "./format.js";
import { refresh } from "./watch.js";

// `prepare` gives `{question, verb, act, isGrave}`, with no `act` if there is nothing to do.
// `act` gets the dialog's form, and gives what to say.
export async function ask(title, prepare) {
  const dialog = document.body.appendChild(document.createElement("dialog"));
  const close = () => dialog.close();
  dialog.setAttribute("aria-label", title);
  dialog.onclose = () => dialog.remove();

  function draw(content, closing, confirm, submit = () => {}) {
    const buttons = h("div.row.end", button("close", closing, close), confirm);
    const onSubmit = (event) => {
      event.preventDefault();
      submit(event.target);
    };
    patch(dialog, h("form.stack", { submit: onSubmit }, h("h2.heading", title), h("div.stack", { role: "status" }, content), buttons));
    if (dialog.isConnected && !dialog.open) dialog.showModal();
    dialog.querySelector("input, .close").focus();
  }

  async function attempt(work) {
    try {
      await work();
    } catch (error) {
      draw(notice("bad", visible(error.message)), "Close");
    }
  }

  const confirmed = (act, question) => (form) =>
    attempt(async () => {
      const outcome = act(form).finally(refresh);
      // Closing now would hide the outcome, and stop nothing.
      dialog.oncancel = (event) => event.preventDefault();
      patch(dialog, h("form.stack", h("h2.heading", title), h("div.stack", { role: "status" }, question, h("p.muted", "Working…"))));
      draw(await outcome.finally(() => (dialog.oncancel = null)), "Close");
    });

  draw(h("p.muted", "Looking…"), "Cancel");
  await attempt(async () => {
    const { question, verb, act, isGrave } = await prepare();
    if (!act) return draw(question, "Close");
    draw(question, "Cancel", h(`button.primary${isGrave ? ".grave" : ""}`, { key: "confirm" }, verb), confirmed(act, question));
  });
}
