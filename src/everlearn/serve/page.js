// Users' and models' text is only ever set as text, never as markup.
const part = (id) => document.getElementById(id);
const user = () => part("user").value || undefined;
const percent = (share) => `${Math.round(100 * share)}%`;
let messages = [];

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

async function call(method, path, body) {
  const key = part("key").value;
  const query = user() && !body ? `?${new URLSearchParams({ user: user() })}` : "";
  const response = await fetch(`v1/${path}${query}`, {
    method,
    headers: key ? { authorization: `Bearer ${key}` } : {},
    body: body && JSON.stringify({ ...body, user: user() }),
  });
  const answer = await response.json();
  if (!response.ok) throw new Error(answer.error?.message ?? response.statusText);
  return answer;
}

const reporting = (action) => async (event) => {
  event?.preventDefault();
  part("error").textContent = "";
  try {
    await action();
  } catch (error) {
    part("error").textContent = error.message;
  }
};

function row(memory, why) {
  const forget = reporting(async () => {
    await call("DELETE", `memories/${memory.id}`);
    part("recalled").replaceChildren();
    await refresh();
  });
  const text = element("div", {}, memory.text, element("small", {}, why));
  return element("li", {}, text, element("button", { onclick: forget }, "Forget"));
}

function whyRecalled(episode) {
  const match = `meaning ${percent(episode.similarity)}, words ${percent(episode.overlap)}`;
  return `${match}, said ${episode.count}×${episode.guess ? ", a guess" : ""}`;
}

async function refresh() {
  for (const list of ["facts", "episodes"]) part(list).replaceChildren();
  const { facts, episodes } = await call("GET", "memories");
  const when = (memory) => new Date(1000 * memory.time).toLocaleString();
  const who = (episode) => episode.role + (episode.outdated ? ", overridden" : "");
  part("facts").replaceChildren(...facts.map((fact) => row(fact, `${fact.source}, ${when(fact)}`)));
  part("episodes").replaceChildren(...episodes.map((each) => row(each, `${who(each)}, ${when(each)}`)));
}

function show(message) {
  messages.push(message);
  part("log").append(element("p", { className: message.role }, message.content));
  part("log").lastChild.scrollIntoView();
}

part("say").onsubmit = reporting(async () => {
  const said = { role: "user", content: part("message").value };
  part("send").disabled = true;
  try {
    const model = (await call("GET", "models")).data[0]?.id;
    const answer = await call("POST", "chat/completions", { model, messages: [...messages, said], max_tokens: 256 });
    part("message").value = "";
    show(said);
    show({ role: "assistant", content: answer.choices[0].message.content ?? "" });
    const { stated, notes, recalled } = answer.everlearn;
    part("recalled").replaceChildren(
      ...stated.map((fact) => row(fact, "its neurons wrote the reply")),
      ...notes.filter((note) => !stated.some((fact) => fact.id === note.id)).map((fact) => row(fact, "its subject was named")),
      ...recalled.map((episode) => row(episode, whyRecalled(episode))),
    );
    await refresh();
  } finally {
    part("send").disabled = false;
  }
});

part("restart").onclick = part("user").onchange = part("key").onchange = reporting(async () => {
  messages = [];
  for (const list of ["log", "recalled"]) part(list).replaceChildren();
  await refresh();
});

reporting(refresh)();
