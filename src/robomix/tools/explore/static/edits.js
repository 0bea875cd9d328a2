// Excluding, trimming and correcting episodes. Each edit is shown as a diff before it is saved.

import { get, post, url } from "./api.js";
import { emptyState, h, loadingState, setChildren } from "./dom.js";
import { counted, duration, whole } from "./format.js";
import { onChange } from "./status.js";

const ROWS_AT_ONCE = 200;

/** A modal dialog that shows one step at a time. */
class Dialog {
  constructor(title) {
    this.heading = h("h2", { id: "edit-title" }, title);
    this.body = h("div", { class: "stack" });
    this.element = h("dialog", { class: "edit stack", "aria-labelledby": "edit-title" }, this.heading, this.body);
    // The screen behind the dialog has keyboard shortcuts, which typing must not trigger.
    this.element.addEventListener("keydown", (event) => event.stopPropagation());
    // The browser's back button leaves the screen that this dialog belongs to.
    const close = () => this.element.close();
    addEventListener("popstate", close);
    this.element.addEventListener("close", () => {
      removeEventListener("popstate", close);
      this.element.remove();
    });
    document.body.append(this.element);
    this.element.showModal();
  }

  show(...children) {
    setChildren(this.body, children);
    (this.body.querySelector("input, textarea") ?? this.body.querySelector(".primary"))?.focus();
  }

  /** The row of buttons at the bottom. It always has one that closes the dialog. */
  footer(buttons, closeText = "Cancel") {
    const close = h("button", { type: "button", onclick: () => this.element.close() }, closeText);
    return h("footer", {}, close, h("span", { class: "spacer" }), buttons);
  }

  fail(error, ...buttons) {
    this.show(problem(error.message), this.footer(buttons, "Close"));
  }

  /** Show the diff that `request` returns, and offer to save it. `back` returns to a form. */
  async review(request, back) {
    const backButton = back && button("Back", back);
    this.show(loadingState("Checking the change"), this.footer());
    let change;
    try {
      change = await request();
    } catch (error) {
      return this.fail(error, backButton);
    }
    const save = async () => {
      this.show(loadingState("Saving"));
      try {
        await post("/api/edits/save", { id: change.id });
      } catch (error) {
        const again = () => this.review(request, back);
        return this.fail(error, error.status === 409 && button("Show the new diff", again, "primary"));
      }
      this.element.close();
      dispatchEvent(new Event("mixture-changed"));
    };
    this.heading.textContent = change.description;
    this.show(
      diffView(change),
      change.notes.map((note) => h("p", { class: "edit-note" }, note)),
      change.refusal && problem(change.refusal),
      this.footer([backButton, !change.refusal && button("Save", save, "primary")]),
    );
  }

  /**
   * Ask for an edit's values. `build(details)` returns the form's `fields` and its `values()`. It may
   * add `reset`, the text of a button that removes the edit, and `others()`, more episodes to edit.
   */
  async ask(kind, { dataset, episode }, build) {
    this.show(loadingState(), this.footer());
    let parts;
    try {
      parts = build(await get("/api/edits/episode", { dataset, episode }));
    } catch (error) {
      return this.fail(error);
    }
    const title = this.heading.textContent;
    const back = () => {
      this.heading.textContent = title;
      this.show(form);
    };
    const review = (values, others = []) => {
      const edits = [episode, ...others].map((each) => ({ kind, dataset, episode: each, ...values }));
      this.review(previewOf(edits), back);
    };
    const onsubmit = (event) => {
      event.preventDefault();
      review(parts.values(), parts.others?.());
    };
    const buttons = [
      parts.reset && button(parts.reset, () => review({})),
      h("button", { class: "primary" }, "Show the diff"),
    ];
    const form = h("form", { class: "stack", onsubmit }, parts.fields, this.footer(buttons));
    back();
  }
}

function button(text, onclick, look) {
  return h("button", { type: "button", class: look, onclick: () => onclick() }, text);
}

function problem(message) {
  return h("p", { class: "edit-problem", role: "alert" }, message);
}

function previewOf(edits) {
  return () => post("/api/edits/preview", { edits });
}

function diffView({ file, hunks }) {
  const tags = { same: "span", added: "ins", removed: "del" };
  const line = ({ kind, number, text }) =>
    h("div", { class: kind }, h("small", {}, String(number)), h(tags[kind], {}, text));
  return h(
    "figure",
    { class: "diff" },
    h("figcaption", {}, file),
    h("div", { tabindex: 0 }, hunks.map((lines) => h("section", {}, lines.map(line)))),
  );
}

function reviewed(title, request) {
  new Dialog(title).review(request);
}

/** `first` and `last` are optional stored frame numbers, with which the form starts. */
export function trimEpisode({ dataset, episode, first, last }) {
  const dialog = new Dialog(`Trim episode ${episode} of ${dataset}`);
  dialog.ask("trim", { dataset, episode }, ({ frames, fps, trim }) => {
    const end = frames - 1;
    const input = (value) => h("input", { type: "number", min: 0, max: end, required: true, value, oninput: update });
    const from = input(first ?? trim?.first ?? 0);
    const to = input(last ?? trim?.last ?? end);
    const bar = h("div", { class: "kept-bar" });
    const summary = h("p", { class: "soft", "aria-live": "polite" });
    function update() {
      const kept = to.valueAsNumber - from.valueAsNumber + 1;
      to.setCustomValidity(kept < 1 ? "The last frame must not be before the first." : "");
      bar.style.setProperty("--from", `${(100 * from.valueAsNumber) / frames}%`);
      bar.style.setProperty("--to", `${(100 * (to.valueAsNumber + 1)) / frames}%`);
      const time = fps ? ` (${duration(kept / fps)})` : "";
      const isValid = from.validity.valid && to.validity.valid;
      summary.textContent = isValid
        ? `This keeps ${whole(kept)} of ${counted(frames, "frame")}${time}.`
        : `Give a range within frames 0 to ${end}.`;
    }
    update();
    const inputs = [h("label", {}, "First frame to keep", from), h("label", {}, "Last frame to keep", to)];
    return {
      fields: [h("div", { class: "edit-range" }, inputs), bar, summary],
      // An end that is not cut is left out of the file.
      values: () => ({ first: from.valueAsNumber || null, last: to.valueAsNumber < end ? to.valueAsNumber : null }),
      reset: trim && "Remove the trim",
    };
  });
}

function correctTask({ dataset, episode }) {
  const dialog = new Dialog(`Correct the task of episode ${episode} of ${dataset}`);
  dialog.ask("task", { dataset, episode }, ({ prompts, task, same_task: same }) => {
    const onkeydown = (event) => {
      if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
      event.preventDefault();
      text.form.requestSubmit();
    };
    const text = h("textarea", { rows: 3, required: true, dir: "auto", onkeydown }, task ?? prompts[0] ?? "");
    const several = `This episode has ${prompts.length} prompts. The new task replaces all of them.`;
    const all = h("input", { type: "checkbox" });
    const offer = `Also for the ${counted(same.length, "other episode")} of this dataset with the same task`;
    return {
      fields: [
        h("label", {}, "Task", text),
        same.length > 0 && h("label", { class: "edit-choice" }, all, offer),
        prompts.length > 1 && h("p", { class: "edit-note" }, several),
      ],
      others: () => (all.checked ? same : []),
      values: () => ({ task: text.value }),
      reset: task !== null && "Use the stored task",
    };
  });
}

/**
 * The buttons that edit one episode. With `excluded`, the first one includes it again.
 * `look` is the buttons' CSS class.
 */
export function editButtons({ dataset, episode, excluded = false, look }) {
  const place = { dataset, episode };
  const [kind, verb] = excluded ? ["include", "Include"] : ["exclude", "Exclude"];
  return h(
    "span",
    { class: "edit-buttons" },
    button(verb, () => reviewed(`${verb} episode ${episode} of ${dataset}`, previewOf([{ kind, ...place }])), look),
    button("Trim", () => trimEpisode(place), look),
    button("Correct task", () => correctTask(place), look),
  );
}

function editRow(dialog, { kind, dataset, episode, first, last, task }) {
  const [text, action, opposite] = {
    exclude: ["Excluded", "Include again", "include"],
    trim: [`Keeps frames ${first ?? 0} to ${last ?? "the end"}`, "Remove the trim", "trim"],
    task: [`Task: ${task}`, "Use the stored task", "task"],
  }[kind];
  const takeBack = () => dialog.review(previewOf([{ kind: opposite, dataset, episode }]), () => showEdits(dialog));
  const link = { href: url("/player", { dataset, episode }), onclick: () => dialog.element.close() };
  return h(
    "tr",
    {},
    h("td", { class: "name" }, dataset),
    h("td", {}, h("a", link, String(episode))),
    h("td", { class: "name" }, text),
    h("td", {}, button(action, takeBack, "quiet")),
  );
}

async function showEdits(dialog) {
  dialog.heading.textContent = "Edited episodes";
  dialog.show(loadingState(), dialog.footer([], "Close"));
  let edits;
  try {
    ({ edits } = await get("/api/edits"));
  } catch (error) {
    return dialog.fail(error);
  }
  const rows = h("tbody");
  const more = button("Show more", addRows);
  function addRows() {
    rows.append(...edits.slice(rows.children.length, rows.children.length + ROWS_AT_ONCE).map((edit) => editRow(dialog, edit)));
    more.hidden = rows.children.length === edits.length;
  }
  addRows();
  const head = h("tr", {}, h("th", {}, "Dataset"), h("th", {}, "Episode"), h("th", { class: "left" }, "Edit"), h("th"));
  const list = edits.length
    ? h("div", { class: "edit-list" }, h("table", {}, h("thead", {}, head), rows))
    : emptyState("No episode is edited", "Exclude, trim or correct one in the Episodes table or in the player.");
  dialog.show(list, dialog.footer(more, "Close"));
}

/** Add the buttons Undo and Edits to `element`, and keep them up to date. */
export function mountEdits(element) {
  const undo = button("Undo", () => reviewed("Undo", () => post("/api/edits/preview-undo")));
  undo.disabled = true;
  element.append(undo, button("Edits", () => showEdits(new Dialog(""))));
  const update = async () => {
    const { description } = await get("/api/edits/last").catch(() => ({}));
    undo.disabled = !description;
    undo.title = description ? `Undo: ${description}` : "Nothing to undo";
  };
  onChange(["version"], update);
  update();
}
