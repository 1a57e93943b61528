// Users' and models' text only ever becomes text nodes. Nothing on this page parses HTML.

export const part = (id) => document.getElementById(id);

export function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

export const counted = (count) => `${count.toLocaleString()} ${count === 1 ? "memory" : "memories"}`;

export function excerpt(text, longest) {
  const letters = [...text.slice(0, 2 * longest + 1)];
  return letters.length > longest ? `${letters.slice(0, longest).join("")}…` : text;
}

const ORIGINS = {
  user: "You said",
  assistant: "It replied",
  document: "From a document",
  summary: "A summary",
  fact: "A fact that it was taught",
};

/** Where a memory came from, and when. */
export function origin(memory) {
  const who = memory.speaker ? `${memory.speaker} said` : ORIGINS[memory.role ?? "fact"];
  const when = new Date(1000 * memory.time).toLocaleString([], { dateStyle: "medium", timeStyle: "short" });
  return [who, when, memory.scope, memory.updated_by && "changed later"].filter(Boolean).join(" · ");
}
