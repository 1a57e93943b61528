// One user's connection to the server. Ending it cancels all that it began, so a late answer
// can never be shown to the next user, and a late request is never sent in their name.

const SAVED = "everlearn";

export class ServerError extends Error {
  constructor(message, status) {
    super(message);
    this.status = status; // 0 if the server was not reached.
  }
}

export const isCancelled = (error) => error.name === "AbortError";

/** What this tab knew before a reload. */
export const saved = () => JSON.parse(sessionStorage.getItem(SAVED)) ?? {};

export class Session {
  #ending = new AbortController();
  turns = [];
  onfailure = () => {};

  constructor(user, key) {
    Object.assign(this, { user, key });
  }

  save() {
    if (this.#ending.signal.aborted) return;
    const { user, key, model, turns } = this;
    try {
      sessionStorage.setItem(SAVED, JSON.stringify({ user, key, model, turns }));
    } catch {
      // The conversation is larger than the browser will hold.
      sessionStorage.setItem(SAVED, JSON.stringify({ user, key, model }));
    }
  }

  end() {
    this.#ending.abort();
    sessionStorage.removeItem(SAVED);
  }

  async fetch(method, path, { body, query, headers, signal } = {}) {
    const parameters = new URLSearchParams({ ...query, ...(this.user && { user: this.user }) });
    const response = await this.#reaching(
      fetch(`v1/${path}?${parameters}`, {
        method,
        headers: {
          ...headers,
          ...(body && { "content-type": "application/json" }),
          ...(this.key && { authorization: `Bearer ${this.key}` }),
        },
        body: body && JSON.stringify(body),
        signal: AbortSignal.any([this.#ending.signal, signal].filter(Boolean)),
      }),
    );
    if (response.ok) return response;
    const answer = await response.json().catch(() => ({})); // A proxy's error is not JSON.
    this.#ending.signal.throwIfAborted();
    const error = new ServerError(reason(answer.error) ?? `The server answered ${response.status}.`, response.status);
    if (error.status === 401) this.onfailure(error);
    throw error;
  }

  async json(method, path, options) {
    return this.#reaching((await this.fetch(method, path, options)).json());
  }

  /** The chunks of a streamed reply. Throws unless the stream reaches its proper end. */
  async *chunks(path, options) {
    const response = await this.fetch("POST", path, options);
    const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
    let rest = "";
    for (;;) {
      const { value, done } = await this.#reaching(reader.read());
      if (done) throw new ServerError("The connection closed early.", 0);
      const lines = (rest + value).split("\n");
      rest = lines.pop();
      for (const line of lines.filter((each) => each.startsWith("data: "))) {
        if (line === "data: [DONE]") return;
        const chunk = JSON.parse(line.slice("data: ".length));
        if (chunk.error) throw new ServerError(reason(chunk.error), 500);
        yield chunk;
      }
    }
  }

  async #reaching(promise) {
    try {
      const result = await promise;
      this.#ending.signal.throwIfAborted();
      return result;
    } catch (error) {
      this.#ending.signal.throwIfAborted();
      if (isCancelled(error)) throw error;
      const failure = new ServerError("The server cannot be reached.", 0);
      this.onfailure(failure);
      throw failure;
    }
  }
}

function reason(error) {
  const text = error?.message ?? error;
  if (typeof text !== "string" || !text) return undefined;
  return `${text[0].toUpperCase()}${text.slice(1).replace(/\.?$/, ".")}`;
}
