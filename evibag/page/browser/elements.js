// Making elements. A string only ever becomes a text node, so nothing from a bundle is parsed as markup.

function filled(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  for (const child of children.flat(Infinity)) if (child) element.append(child);
  return element;
}

const html = (tag, attributes = {}, ...children) => filled(document.createElement(tag), attributes, children);
const code = (text) => html("code", {}, text);
const aside = (...children) => html("div", { class: "aside" }, ...children);
const link = (target, ...children) => html("a", { href: `#${target}` }, ...children);
// Source text is isolated, so that its direction does not reach the words around it.
const sourced = (text) => text && html("bdi", {}, text);
const quoted = (text) => text && html("q", {}, sourced(text));
const command = (...words) => html("code", { class: "command" }, words.join(" "));
const badge = (text, tone = "") => html("span", { class: `badge ${tone}` }, text);
const badgeLink = (target, text, tone = "") => html("a", { class: `badge ${tone}`, href: `#${target}` }, text);
const number = (value) => value.toLocaleString("en-US");
const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
const sum = (items, amount) => items.reduce((total, item) => total + amount(item), 0);
const sentence = (clause) => clause && sourced(`${clause[0].toUpperCase()}${clause.slice(1)}.`);
const joined = (parts, between) => parts.filter(Boolean).map((part, index) => [index > 0 && between, part]);

// The item that a link's parameter numbers, if it numbers one.
const numbered = (items, text) => items[Number.parseInt(text)];

function groupedBy(items, keyOf) {
  const groups = new Map();
  for (const item of items) {
    const key = keyOf(item);
    if (!groups.has(key)) groups.set(key, []);
    groups.get(key).push(item);
  }
  return groups;
}

// `rest` makes something of the words that say how many are not shown.
function firstFew(items, show, rest = aside, most = 5) {
  const more = items.length > most && rest(`and ${number(items.length - most)} more`);
  return [...items.slice(0, most).map((item) => html("div", {}, show(item))), more].filter(Boolean);
}

// IDs and names often hold a whole digest. A file's details give them in full.
const abridged = (text) => text.replace(/([0-9a-f]{12})[0-9a-f]{20,}/g, "$1…");

function sizeInWords(size) {
  const power = [1, 2, 3, 4].filter((step) => size >= 1024 ** step).length;
  return power ? `${(size / 1024 ** power).toFixed(1)} ${"KMGT"[power - 1]}iB` : counted(size, "byte");
}

function button(label, action, style = "") {
  const element = html("button", { type: "button", class: style }, label);
  element.addEventListener("click", action);
  return element;
}

// A list of labelled values, without those that are empty.
function facts(pairs) {
  const present = pairs.filter(([, value]) => value && value.length !== 0);
  return html("dl", {}, present.flatMap(([label, value]) => [html("dt", {}, label), html("dd", {}, value)]));
}

// The label lets a narrow screen show a row as a stack.
function tableRow(headings, cells) {
  return html("tr", {}, cells.map((cell, index) => html("td", { "data-label": headings[index] }, cell)));
}

function table(style, headings, rows) {
  const head = html("tr", {}, headings.map((heading) => html("th", { scope: "col" }, heading)));
  const body = html("tbody", {}, rows.map((cells) => tableRow(headings, cells)));
  return html("table", { class: style }, html("thead", {}, head), body);
}

// What is folded is made when it is first opened.
function folded(summary, contents) {
  const element = html("details", {}, html("summary", {}, summary));
  element.addEventListener("toggle", () => filled(element, {}, [contents()]), { once: true });
  return element;
}
