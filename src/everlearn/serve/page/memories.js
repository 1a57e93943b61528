// The list of one user's memories: search, paging, editing and erasing.
import { counted, element, excerpt, origin, part } from "./dom.js";
import { isCancelled } from "./session.js";

const PAGE = 30;
const MOST_FOUND = 990; // The server gives at most 1,000 at once.
const SHOWN_LETTERS = 400;
const TYPING_PAUSE_MS = 250;

export class Memories {
  #session = null;
  #loading = new AbortController();
  #next = null;
  #isAsking = false;
  onchange = () => {};
  onempty = () => {};

  constructor() {
    let pause;
    part("query").oninput = () => {
      clearTimeout(pause);
      pause = setTimeout(() => this.load(), TYPING_PAUSE_MS);
    };
    part("find").onsubmit = (event) => event.preventDefault();
    part("more").onclick = () => this.load(true);
    part("export").onclick = () => this.#reporting(() => this.#export());
    part("forget-all").onclick = () => this.#reporting(() => this.#forgetAll());
    // The second half of a double click must not answer the question that the first half raised.
    part("confirm").onclick = (event) => {
      if (event.detail > 1) event.preventDefault();
    };
  }

  /** Show this session's memories, and nothing of the one before. */
  open(session) {
    this.#session = session;
    part("query").value = "";
    part("confirm").close();
    for (const id of ["memories", "outcome", "count", "confirm-body"]) part(id).replaceChildren();
    part("more").hidden = true;
    return this.load();
  }

  /** Load again, unless that would take away what the user is editing or has moved to. */
  refresh() {
    const list = part("memories");
    if (!list.querySelector("textarea") && !list.contains(document.activeElement)) this.load();
  }

  async load(isMore = false) {
    if (!this.#session) return;
    this.#loading.abort();
    const { signal } = (this.#loading = new AbortController());
    const [list, query] = [part("memories"), part("query").value.trim()];
    const shown = isMore ? list.children.length : 0;
    const body = query ? { query, limit: shown + PAGE } : { limit: PAGE, before: isMore ? this.#next : null };
    if (!list.children.length) part("count").textContent = "Loading…";
    try {
      const { memories, total, next } = await this.#session.json("POST", "memories/search", { body, signal });
      if (query || !isMore) list.replaceChildren();
      list.append(...memories.map((memory) => this.#row(memory)));
      this.#next = next;
      part("more").hidden = query ? memories.length < body.limit || body.limit >= MOST_FOUND : next === null;
      part("count").className = "";
      part("count").textContent = query ? found(memories.length) : kept(total);
      if (isMore) this.#focus(shown);
      else part("shelf").scrollTop = 0;
    } catch (error) {
      if (isCancelled(error)) return;
      part("count").className = "error";
      part("count").textContent = `Your memories could not be loaded. ${error.message}`;
    }
  }

  #row(memory) {
    const name = excerpt(memory.text, 60);
    const row = element("li", {});
    row.dataset.id = memory.id;
    const text = element("p", { className: "text", dir: "auto" }, excerpt(memory.text, SHOWN_LETTERS));
    const edit = () => this.#edit(memory, row);
    const forget = () => this.#reporting(() => this.#forget(memory, row));
    const buttons = [
      element("button", { onclick: edit, ariaLabel: `Edit: ${name}`, hidden: memory.role === "fact" }, "Edit"),
      element("button", { onclick: forget, ariaLabel: `Forget: ${name}`, className: "forget" }, "Forget"),
    ];
    row.append(text, element("div", { className: "buttons" }, element("small", {}, origin(memory)), ...buttons));
    return row;
  }

  #edit(memory, row) {
    const box = element("textarea", { value: memory.text, ariaLabel: "Text of the memory", required: true });
    const finish = (shown) => {
      const fresh = this.#row(shown);
      row.replaceWith(fresh);
      fresh.querySelector("button").focus();
    };
    const save = async () => {
      finish(await this.#session.json("PATCH", `memories/${memory.id}`, { body: { text: box.value } }));
      part("outcome").textContent = "Saved.";
      this.onchange([memory.id]);
    };
    const cancel = element("button", { type: "button", onclick: () => finish(memory) }, "Cancel");
    const buttons = element("div", { className: "buttons" }, cancel, element("button", { className: "primary" }, "Save"));
    const form = element("form", {}, box, buttons);
    form.onsubmit = (event) => {
      event.preventDefault();
      this.#reporting(save);
    };
    form.onkeydown = (event) => {
      if (event.key === "Escape") finish(memory);
    };
    row.replaceChildren(form);
    box.focus();
  }

  async #forget(memory, row) {
    const session = this.#session;
    const path = `memories/${memory.id}`;
    const plan = await session.json("DELETE", path, { query: { dry_run: true } });
    const lines = plan.erased.map(({ text, kept }) =>
      element("li", {}, excerpt(text, SHOWN_LETTERS), kept ? element("small", {}, `This stays: ${excerpt(kept, 200)}`) : ""),
    );
    const reach = lines.length > 1 ? "It, and what repeats it or came from it," : "It";
    const body = [element("p", {}, `${reach} will be erased for good.`), element("ul", {}, ...lines)];
    if (!(await confirmed("Forget this?", body))) return;
    const gone = await session.json("DELETE", path);
    const at = [...part("memories").children].indexOf(row);
    for (const { id, kept } of gone.erased) {
      const shown = part("memories").querySelector(`[data-id="${id}"]`);
      if (kept && shown) shown.replaceWith(this.#row(await session.json("GET", `memories/${id}`)));
      else shown?.remove();
    }
    const others = gone.erased.length > 1 ? `, and ${counted(gone.erased.length - 1)} tied to it` : "";
    part("outcome").textContent = `Forgot “${excerpt(memory.text, 80)}”${others}.`;
    this.#focus(at);
    this.onchange(gone.erased.map(({ id }) => id));
    const { total } = await session.json("POST", "memories/search", { body: { limit: 1 } });
    part("count").textContent = part("query").value.trim() ? found(part("memories").children.length) : kept(total);
  }

  async #forgetAll() {
    const session = this.#session;
    const { total } = await session.json("POST", "memories/search", { body: { limit: 1 } });
    const warning = `This erases ${counted(total)} of ${session.user} for good, and clears this chat.`;
    if (!(await confirmed("Forget everything?", [element("p", {}, warning)]))) return;
    this.onempty(); // First, or a reply under way would be kept afterwards.
    await session.json("DELETE", `users/${encodeURIComponent(session.user)}`);
    part("outcome").textContent = `Forgot ${counted(total)}.`;
    await this.load();
  }

  async #export() {
    const href = URL.createObjectURL(await (await this.#session.fetch("GET", "export")).blob());
    element("a", { href, download: "memories.jsonl" }).click();
    URL.revokeObjectURL(href);
  }

  #focus(at) {
    const rows = part("memories").children;
    (rows[Math.min(at, rows.length - 1)]?.querySelector("button:not([hidden])") ?? part("query")).focus();
  }

  /** Run one action at a time, and say if it fails. */
  async #reporting(action) {
    if (this.#isAsking || !this.#session) return;
    this.#isAsking = true;
    part("outcome").textContent = "";
    try {
      await action();
    } catch (error) {
      if (!isCancelled(error)) part("outcome").append(element("span", { className: "error" }, error.message));
    } finally {
      this.#isAsking = false;
    }
  }
}

const kept = (total) => (total ? `${counted(total)}, the latest first` : "Nothing is kept yet. Your messages will appear here.");
const found = (count) => (count ? `The ${counted(count)} closest to your search` : "No memory matches.");

function confirmed(title, body) {
  const dialog = part("confirm");
  part("confirm-title").textContent = title;
  part("confirm-body").replaceChildren(...body);
  dialog.returnValue = "no";
  dialog.showModal();
  return new Promise((resolve) => {
    dialog.onclose = () => {
      part("confirm-body").replaceChildren();
      resolve(dialog.returnValue === "yes");
    };
  });
}
