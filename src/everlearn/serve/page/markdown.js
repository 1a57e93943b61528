// The Markdown that chat models write, as DOM nodes. HTML stays text, and an image becomes a
// link, since loading one would let a reply send memories to another site.
import { element } from "./dom.js";

const FENCE = /^( *)(`{3,}|~{3,})[^`]*$/;
const HEADING = /^ {0,3}(#{1,6}) +(.*)/;
const RULE = /^ {0,3}([-*_])(?: *\1){2,} *$/;
const QUOTE = /^ {0,3}> ?/;
const ITEM = /^( *)(?:[-*+]|(\d{1,9})[.)]) +/;
const DIVIDER = /^ *:?-+:? *$/;
const DEEPEST = 12;
// Spans are bounded, so that a long reply full of unmatched marks takes linear time.
const SPAN = new RegExp(
  [
    /\\(?<escaped>[\\`*_~[\]|#<>])/,
    /(?<ticks>`{1,3})(?<code>[^`].{0,999}?)\k<ticks>/,
    /!?\[(?<label>[^[\]]{0,300})\]\((?<target>(?:https?:\/\/|mailto:)(?:[^\s()]|\([^\s()]{0,200}\)){1,2000})\)/,
    /(?<url>https?:\/\/[^\s<>()]{0,2000}[^\s<>().,;:!?'"*])/,
    /(?<![\w*])\*\*\*(?<both>[^\s*](?:.{0,999}?\S)??)\*\*\*/,
    /(?<![\w*])\*\*(?<strong>[^\s*](?:.{0,999}?\S)??)\*\*/,
    /(?<![\w*])(?<mark>[*_])(?<em>[^\s*_](?:.{0,999}?[^\s*_])??)\k<mark>(?![\w*])/,
    /~~(?<del>[^\s~].{0,999}?)~~/,
  ]
    .map((each) => each.source)
    .join("|"),
  "g",
);

export const markdown = (text) => blocks(text.replaceAll("\r\n", "\n").split("\n"), 0);

function blocks(lines, depth) {
  if (depth > DEEPEST) return [element("p", {}, lines.join("\n"))];
  const nodes = [];
  for (let at = 0; at < lines.length; ) {
    if (lines[at].trim()) {
      const [node, next] = (readerAt(lines, at) ?? paragraph)(lines, at, depth);
      nodes.push(node);
      at = next;
    } else at++;
  }
  return nodes;
}

/** The function that reads the block which starts here. It gives a node, and the line after. */
function readerAt(lines, at) {
  const line = lines[at];
  if (FENCE.test(line)) return code;
  if (HEADING.test(line)) return heading;
  if (RULE.test(line)) return () => [element("hr", {}), at + 1];
  if (QUOTE.test(line)) return quote;
  if (ITEM.test(line)) return list;
  const below = lines[at + 1] ?? "";
  const isTable = line.includes("|") && below.includes("|") && cells(below).every((each) => DIVIDER.test(each));
  return isTable ? table : null;
}

function endOf(lines, from, belongs) {
  let end = from;
  while (end < lines.length && belongs(lines[end], end)) end++;
  return end;
}

const indent = (line) => line.search(/[^ ]|$/);
const outdented = (line, width) => line.slice(Math.min(width, indent(line)));

function paragraph(lines, at) {
  const end = endOf(lines, at + 1, (line, index) => line.trim() && !readerAt(lines, index));
  return [element("p", { dir: "auto" }, ...spans(lines.slice(at, end).join("\n"))), end];
}

function code(lines, at) {
  const [, margin, fence] = lines[at].match(FENCE);
  const closing = new RegExp(`^ *${fence}+ *$`);
  const end = endOf(lines, at + 1, (line) => !closing.test(line));
  const text = lines.slice(at + 1, end).map((line) => outdented(line, margin.length));
  return [element("pre", {}, element("code", {}, text.join("\n"))), end + 1];
}

function heading(lines, at) {
  const [, marks, text] = lines[at].match(HEADING);
  // The page's own headings take the first two levels.
  return [element(`h${Math.min(marks.length + 2, 6)}`, {}, ...spans(text)), at + 1];
}

function quote(lines, at, depth) {
  const end = endOf(lines, at, (line) => QUOTE.test(line));
  const inner = lines.slice(at, end).map((line) => line.replace(QUOTE, ""));
  return [element("blockquote", {}, ...blocks(inner, depth + 1)), end];
}

function list(lines, at, depth) {
  const [, margin, first] = lines[at].match(ITEM);
  const node = first ? element("ol", { start: Number(first) }) : element("ul", {});
  for (let item; (item = lines[at]?.match(ITEM)) && Boolean(item[2]) === Boolean(first); ) {
    const [marker, , number] = item;
    const end = endOf(lines, at + 1, (line) => !line.trim() || indent(line) > margin.length + 1);
    const inner = lines.slice(at + 1, end).map((line) => outdented(line, marker.length));
    const numbered = number && number !== first ? { value: Number(number) } : {};
    node.append(element("li", numbered, ...blocks([lines[at].slice(marker.length), ...inner], depth + 1)));
    at = end;
  }
  return [node, at];
}

const cells = (line) => line.trim().replace(/^\||(?<!\\)\|$/g, "").split(/(?<!\\)\|/);

function table(lines, at) {
  const end = endOf(lines, at + 2, (line) => line.includes("|"));
  const row = (tag, line) => element("tr", {}, ...cells(line).map((cell) => element(tag, {}, ...spans(cell.trim()))));
  const body = lines.slice(at + 2, end).map((line) => row("td", line));
  return [element("table", {}, row("th", lines[at]), ...body), end];
}

function spans(text) {
  const nodes = [];
  let at = 0;
  for (const match of text.matchAll(SPAN)) {
    nodes.push(text.slice(at, match.index), span(match.groups));
    at = match.index + match[0].length;
  }
  return [...nodes, text.slice(at)];
}

function span({ escaped, code, label, target, url, both, strong, em, del }) {
  if (escaped) return escaped;
  if (code) return element("code", {}, code);
  if (both) return element("strong", {}, element("em", {}, ...spans(both)));
  if (strong) return element("strong", {}, ...spans(strong));
  if (em) return element("em", {}, ...spans(em));
  if (del) return element("del", {}, ...spans(del));
  const href = target ?? url;
  return element("a", { href, title: href, target: "_blank", rel: "noreferrer" }, label || href);
}
