// The picture: a box for each role, in a column, and a lane beside it for each role that refers to others.
// Every arrow has a port of its own, so none overlap. The boxes also say in words what the arrows show.

const LANE = 16;
const NARROW_LANE = 9;
const PORT = 11;
const HUES = 6;

const svg = (tag, attributes, ...children) =>
  filled(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

function amountIn({ files, size, documents }) {
  if (!files) return "Not in the bundle";
  const inArrays = documents > files ? `${counted(documents, "document")} in ` : "";
  return `${inArrays}${counted(files, "file")}, ${sizeInWords(size)}`;
}

function gapBox({ code: name, mark, count }, limitations) {
  const { tone, unit, places } = limitations.kinds.get(name);
  const share = `${count < places.length ? `${number(count)} of ` : ""}${counted(places.length, unit)}`;
  const text = count ? `: ${share}` : ": expected of a run";
  return html("a", { class: `gap ${tone}`, href: `#limitation-${name}` }, html("strong", {}, mark), text);
}

class Picture {
  constructor(nodes, limitations) {
    this.limitations = limitations;
    this.nodes = new Map(nodes.map((node) => [node.role, node]));
    this.sources = nodes.filter((node) => this.targetsOf(node).length);
    this.boxes = new Map(nodes.map((node) => [node, this.box(node)]));
    this.lanes = svg("svg", { "aria-hidden": "true" });
    this.column = html("ul", {}, nodes.map((node) => this.row(node)));
    this.element = html("div", { class: "diagram" }, this.lanes, this.column);
    new ResizeObserver(() => this.draw()).observe(this.element);
    this.makeRoom();
    matchMedia("(max-width: 44rem)").addEventListener("change", () => this.makeRoom());
  }

  makeRoom() {
    this.lane = matchMedia("(max-width: 44rem)").matches ? NARROW_LANE : LANE;
    this.gutter = this.sources.length ? (this.sources.length + 1.5) * this.lane : 0;
    this.column.style.paddingLeft = `${this.gutter}px`;
  }

  targetsOf(node) {
    return node.arrows.map(([role]) => this.nodes.get(role)).filter((target) => target !== node);
  }

  // The sources whose lanes meet this node, itself included.
  portsOf(node) {
    return this.sources.filter((source) => source === node || this.targetsOf(source).includes(node));
  }

  hueOf(node) {
    return this.sources.includes(node) ? `hue${this.sources.indexOf(node) % HUES}` : "";
  }

  box(node) {
    const title = node.files ? link(`inventory?group=${node.role}`, node.title) : node.title;
    const arrows = node.arrows.map(([role, count]) =>
      html("span", { class: "arrow" }, `→ ${this.nodes.get(role).title} × ${number(count)}`),
    );
    const box = html(
      "div",
      { class: `node ${node.files ? this.hueOf(node) : "absent"}` },
      html("div", { class: "title" }, html("strong", {}, title), aside(amountIn(node))),
      arrows.length && html("div", { class: "arrows" }, arrows),
    );
    box.style.minHeight = `${(this.portsOf(node).length + 1) * PORT}px`;
    for (const name of ["pointerenter", "focusin"]) box.addEventListener(name, () => this.stress(node));
    for (const name of ["pointerleave", "focusout"]) box.addEventListener(name, () => this.stress(null));
    return box;
  }

  row(node) {
    const boxes = node.gaps.map((gap) => gapBox(gap, this.limitations));
    const gaps = boxes.length && html("div", { class: "gaps" }, boxes);
    return html("li", { "data-role": node.role }, this.boxes.get(node), gaps);
  }

  stress(node) {
    const chosen = this.sources.indexOf(node);
    [...this.lanes.children].forEach((lane, index) => lane.classList.toggle("faint", chosen >= 0 && index !== chosen));
  }

  heightOf(node, source) {
    const { top, height } = this.boxes.get(node).getBoundingClientRect();
    const ports = this.portsOf(node);
    const middle = top - this.element.getBoundingClientRect().top + height / 2;
    return Math.round(middle + (ports.indexOf(source) - (ports.length - 1) / 2) * PORT);
  }

  laneOf(source, index) {
    const [edge, x, from] = [this.gutter, index * this.lane + 2, this.heightOf(source, source)];
    const ends = this.targetsOf(source).map((target) => this.heightOf(target, source));
    const lines = ends.map((to) => {
      const bend = Math.sign(to - from) * 6;
      return `M${edge} ${from}H${x + 6}q-6 0 -6 ${bend}V${to - bend}q0 ${bend} 6 ${bend}H${edge - 6}`;
    });
    return svg(
      "g",
      { class: this.hueOf(source) },
      svg("path", { class: "halo", d: lines.join("") }),
      svg("path", { class: "line", d: lines.join("") }),
      svg("circle", { cx: edge, cy: from, r: 4 }),
      ends.map((to) => svg("path", { class: "head", d: `M${edge} ${to}l-8 -4.5v9z` })),
    );
  }

  draw() {
    this.lanes.replaceChildren(...this.sources.map((source, index) => this.laneOf(source, index)));
  }
}
