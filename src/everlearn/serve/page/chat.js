// The conversation. A turn has `said`, `reply`, `thinking`, the memories `used`, and a `state`:
// "writing", "done", "length" (cut off), "stopped" or "failed".
import { counted, element, excerpt, origin, part } from "./dom.js";
import { markdown } from "./markdown.js";
import { isCancelled } from "./session.js";

const LOCAL_TOKENS = 2048; // The API's default of 512 cuts an ordinary answer short.
const NOTES = {
  length: "The reply was cut off at the model's length limit.",
  stopped: "You stopped this reply.",
};

export class Chat {
  #session = null;
  #writing = null; // The controller that stops the reply under way.
  #isFollowing = false;
  onturn = () => {};

  constructor() {
    part("say").onsubmit = (event) => {
      event.preventDefault();
      if (!this.#writing) this.#send();
      part("message").focus();
    };
    part("send").onclick = (event) => {
      if (!this.#writing) return;
      event.preventDefault();
      if (event.detail < 2) this.#writing.abort(); // A double click on Send is not a Stop.
    };
    part("message").onkeydown = (event) => {
      if (event.key === "Escape") this.#writing?.abort();
      // A phone has no Shift+Enter, so there Enter starts a new line.
      const isPlain = !event.shiftKey && !event.isComposing && !matchMedia("(pointer: coarse)").matches;
      if (event.key !== "Enter" || !isPlain) return;
      event.preventDefault();
      part("say").requestSubmit();
    };
    for (const kind of ["wheel", "touchmove", "pointerdown", "keydown"]) {
      part("scroller").addEventListener(kind, () => (this.#isFollowing = false), { passive: true });
    }
  }

  /** Show this session's conversation, and nothing of the one before. */
  open(session) {
    this.#session = session;
    part("message").value = "";
    this.#redraw();
  }

  restart() {
    this.#session.turns = [];
    this.#session.save();
    this.#redraw();
  }

  /** Stop showing memories that have been erased or edited. */
  dropUsed(ids) {
    this.#session.turns.forEach((turn, at) => {
      if (!turn.used.some((memory) => ids.includes(memory.id))) return;
      turn.used = turn.used.filter((memory) => !ids.includes(memory.id));
      this.#draw(turn, part("log").children[at]);
    });
    this.#session.save();
  }

  #redraw() {
    this.#writing?.abort();
    this.#setWriting(null);
    part("announcer").textContent = "";
    part("log").replaceChildren();
    for (const turn of this.#session?.turns ?? []) {
      if (turn.state === "writing") Object.assign(turn, { state: "failed", error: "The page was reloaded." });
      this.#add(turn).scrollIntoView();
    }
  }

  #send() {
    const said = part("message").value;
    if (!said.trim() || !this.#session) return;
    part("message").value = "";
    const turn = { said, reply: "", thinking: "", used: [], state: "writing" };
    part("log").querySelector(".retry")?.remove();
    this.#session.turns.push(turn);
    this.#write(turn, this.#add(turn), false);
  }

  async #write(turn, article, isRetry) {
    const session = this.#session;
    const writing = this.#setWriting(new AbortController());
    Object.assign(turn, { reply: "", thinking: "", used: [], state: "writing" });
    session.save();
    this.#isFollowing = true;
    this.#draw(turn, article);
    const body = { model: session.model, messages: history(session.turns), stream: true };
    if (!session.hasUpstream) body.max_tokens = LOCAL_TOKENS;
    const headers = isRetry ? { "x-stainless-retry-count": "1" } : {};
    let [frame, state] = [0, "done"];
    try {
      for await (const chunk of session.chunks("chat/completions", { body, headers, signal: writing.signal })) {
        const { delta, finish_reason: finish } = chunk.choices?.[0] ?? {};
        turn.reply += delta?.content ?? "";
        turn.thinking += delta?.reasoning_content ?? delta?.reasoning ?? "";
        if (finish === "length") state = finish;
        if (chunk.everlearn) this.#explain(turn, chunk.everlearn);
        cancelAnimationFrame(frame);
        frame = requestAnimationFrame(() => this.#draw(turn, article));
      }
    } catch (error) {
      state = isCancelled(error) ? "stopped" : "failed";
      turn.error = error.message;
    }
    cancelAnimationFrame(frame);
    turn.state = state;
    if (this.#writing !== writing) return; // The conversation or the user has changed.
    this.#setWriting(null);
    this.#draw(turn, article);
    part("announcer").textContent = `${article.querySelector(".assistant").innerText} ${noteOn(turn)}`;
    session.save();
    this.onturn(turn);
  }

  #explain(turn, { stated, notes, recalled, forgotten }) {
    const byId = new Map([...stated, ...notes, ...recalled].map((memory) => [memory.id, memory]));
    turn.used = [...byId.values()];
    turn.isFromFact = stated.length > 0;
    if (forgotten) this.dropUsed([...forgotten.facts, ...forgotten.episodes, ...forgotten.shortened]);
  }

  #setWriting(controller) {
    part("send").textContent = controller ? "Stop" : "Send";
    return (this.#writing = controller);
  }

  #add(turn) {
    const article = element(
      "article",
      {},
      element("span", { className: "unseen" }, "You:"),
      element("p", { className: "user", dir: "auto" }, turn.said),
      element("span", { className: "unseen" }, "Reply:"),
      element("details", { className: "thinking" }, element("summary", {}, "Thinking"), element("p", {})),
      element("div", { className: "assistant" }),
      element("div", { className: "after" }),
    );
    part("log").append(article);
    this.#draw(turn, article);
    return article;
  }

  #draw(turn, article) {
    const [, inline = "", reply] = turn.reply.match(/^(?:\s*<think>(.*?)(?:<\/think>|$))?(.*)/s);
    const thinking = (turn.thinking + inline).trim();
    article.querySelector(".thinking").hidden = !thinking;
    article.querySelector(".thinking p").textContent = thinking;
    article.querySelector(".assistant").ariaBusy = String(turn.state === "writing");
    article.querySelector(".assistant").replaceChildren(...markdown(reply));
    const after = turn.state === "writing" ? [] : this.#after(turn, article, reply);
    article.querySelector(".after").replaceChildren(...after);
    if (this.#isFollowing && article === part("log").lastChild) follow(article);
  }

  #after(turn, article, reply) {
    const nodes = [];
    if (turn.used.length) nodes.push(usedList(turn));
    if (noteOn(turn)) nodes.push(element("p", { className: turn.state === "failed" ? "error" : "note" }, noteOn(turn)));
    if (["failed", "stopped"].includes(turn.state) && turn === this.#session.turns.at(-1)) {
      const retry = () => {
        part("message").focus();
        this.#write(turn, article, true);
      };
      nodes.push(element("button", { className: "retry", onclick: retry }, "Try again"));
    }
    if (reply.trim() && navigator.clipboard) {
      const copy = async ({ target }) => {
        await navigator.clipboard.writeText(reply.trim());
        target.textContent = "Copied";
      };
      nodes.push(element("button", { onclick: copy, ariaLabel: `Copy the reply to: ${excerpt(turn.said, 40)}` }, "Copy"));
    }
    return nodes;
  }
}

/** The messages for the last turn. A turn that got no proper reply is left out. */
function history(turns) {
  const answered = turns.slice(0, -1).filter((turn) => turn.reply && turn.state !== "failed");
  const pairs = answered.flatMap((turn) => [
    { role: "user", content: turn.said },
    { role: "assistant", content: turn.reply },
  ]);
  return [...pairs, { role: "user", content: turns.at(-1).said }];
}

const noteOn = (turn) => (turn.state === "failed" ? `The reply failed. ${turn.error}` : (NOTES[turn.state] ?? ""));

function usedList(turn) {
  const title = turn.isFromFact ? "Answered from a fact that it was taught" : `Looked up ${counted(turn.used.length)}`;
  const rows = turn.used.map((memory) => element("li", {}, excerpt(memory.text, 400), element("small", {}, origin(memory))));
  return element("details", { className: "used" }, element("summary", {}, title), element("ul", {}, ...rows));
}

/** Scroll with the reply until the question reaches the top, or the end of a long question does. */
function follow(article) {
  const scroller = part("scroller");
  const overhang = article.querySelector(".user").offsetHeight - scroller.clientHeight / 2;
  scroller.scrollTop = article.offsetTop + Math.max(0, overhang);
}
