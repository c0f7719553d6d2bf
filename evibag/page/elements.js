// Making elements. A string only ever becomes a text node, so nothing from a bundle is parsed as markup.

function filled(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  for (const child of children.flat()) if (child) element.append(child);
  return element;
}

const html = (tag, attributes = {}, ...children) => filled(document.createElement(tag), attributes, children);
const code = (text) => html("code", {}, text);
const aside = (...children) => html("div", { class: "aside" }, ...children);
const badge = (text, tone = "") => html("span", { class: `badge ${tone}` }, text);
const number = (value) => value.toLocaleString("en-US");
const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
const sum = (items, amount) => items.reduce((total, item) => total + amount(item), 0);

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
  element.addEventListener("toggle", () => element.append(contents()), { once: true });
  return element;
}
