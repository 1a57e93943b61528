// Who is using the page, and whether the server can be reached.
import { Chat } from "./chat.js";
import { element, part } from "./dom.js";
import { Memories } from "./memories.js";
import { isCancelled, saved, ServerError, Session } from "./session.js";

const chat = new Chat();
const memories = new Memories();
let session = null;

chat.onturn = (turn) => {
  if (turn.state === "done") showProblem("");
  memories.refresh();
};
memories.onchange = (ids) => chat.dropUsed(ids);
memories.onempty = () => chat.restart();

function showProblem(text) {
  part("problem").hidden = !text;
  part("problem-text").textContent = text;
}

function onfailure(error) {
  if (isCancelled(error)) return;
  if (error.status === 401) {
    part("key-field").hidden = false;
    askWho(session ? "The server no longer accepts your key." : "");
  } else if (error.status === 0) {
    showProblem(`${error.message} Nothing that it has kept is lost.`);
  } else {
    showProblem(error.message);
  }
}

/** A session that the server accepts. It has no user if neither the key nor the server names one. */
async function connect(user, key) {
  const fresh = new Session(user, key);
  const about = await fresh.json("GET", "me");
  part("elsewhere").hidden = !about.upstream;
  return Object.assign(fresh, { user: about.user, hasUpstream: about.upstream, onfailure });
}

function switchTo(fresh) {
  session?.end();
  session = fresh;
  session?.save();
  showProblem("");
  part("who").textContent = session ? `User: ${session.user}` : "Choose user";
  chat.open(session);
  memories.open(session);
  if (session) listModels().catch(onfailure);
}

async function listModels() {
  const names = (await session.json("GET", "models")).data.map((model) => model.id);
  if (!names.includes(session.model)) session.model = names[0];
  part("model").replaceChildren(...names.map((name) => element("option", { value: name }, name)));
  part("model").value = session.model;
  part("model").hidden = names.length < 2;
}

function askWho(error = "") {
  const needsKey = !part("key-field").hidden;
  // With keys, the name may belong to the key, and would clash with the next one.
  part("user").value = needsKey ? "" : (session?.user ?? "");
  part("key").value = "";
  part("user-hint").textContent = needsKey
    ? "Leave this empty if the key is your own."
    : "Any name will do. Use the same one next time to find your memories.";
  part("identity-error").textContent = error;
  part("identity-cancel").hidden = part("sign-out").hidden = !session;
  part("identity").showModal();
}

async function start() {
  const { user, key, model, turns = [] } = saved();
  if (key) part("key-field").hidden = false;
  try {
    const fresh = await connect(user, key);
    if (!fresh.user) return askWho();
    switchTo(Object.assign(fresh, { model, turns }));
    part("message").focus();
  } catch (error) {
    if (error.status === 403) askWho(error.message);
    else onfailure(error);
  }
}

part("identify").onsubmit = async (event) => {
  event.preventDefault();
  part("identity-error").textContent = "";
  try {
    const key = part("key").value.trim();
    if (/[^ -~]/.test(key)) throw new ServerError("", 401); // No header can carry it.
    const fresh = await connect(part("user").value.trim(), key);
    if (!fresh.user) throw new Error("Enter a user name.");
    if (fresh.user !== session?.user || fresh.key !== session.key) switchTo(fresh);
    part("identity").close();
    part("message").focus();
  } catch (error) {
    if (error.status === 401) part("key-field").hidden = false;
    part("identity-error").textContent = error.status === 401 ? "The server does not accept that key." : error.message;
  }
};
part("identity").onclose = () => (part("key").value = "");
part("who").onclick = () => askWho();
part("identity-cancel").onclick = () => part("identity").close();
part("sign-out").onclick = () => {
  switchTo(null);
  askWho();
};
part("say").addEventListener("submit", () => session || askWho());

part("reconnect").onclick = () => {
  showProblem("");
  part("message").focus();
  if (!session) return start();
  memories.load();
  listModels().catch(onfailure);
};
part("model").onchange = () => {
  if (!session) return;
  session.model = part("model").value;
  session.save();
};

function showView(name) {
  document.body.dataset.view = name;
  for (const each of ["chat", "memory"]) part(`view-${each}`).ariaPressed = String(each === name);
}
part("view-chat").onclick = () => showView("chat");
part("view-memory").onclick = () => showView("memory");
part("restart").onclick = () => {
  if (session) chat.restart();
  showView("chat");
  part("message").focus();
};

start();
