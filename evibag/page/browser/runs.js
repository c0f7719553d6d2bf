// A study's runs, as a table that is sorted and searched, and the limitations within them.

const TONE_ORDER = ["plain", "warn", "bad", "absent"];

const runLink = (run) => link(`runs?run=${run.index}`, sourced(abridged(run.label)));
const withinBadge = (kind) => badgeLink(`within-${kind.code}`, kind.code, kind.tone);

function runFrom([label, state, id, condition, role, root, whyNot, within], index) {
  const [words, states, seal, omitted, limitations] = within ?? [{ deviations: [] }, {}, [], [], {}];
  const status = within ? words.status || "no status" : state;
  const ending = words.outcome ? `${status}, outcome ${words.outcome}` : status;
  const tone = within ? words.tone : "absent";
  const listed = { index, label, id, condition, role, root, whyNot };
  return { ...listed, words, states, seal, omitted, limitations, status, ending, tone };
}

function lossesOf({ states }) {
  return LOSSES.filter((name) => states[name]).map((name) => recordsThatAre(name, states[name]));
}

// The runs that ended alike, with those that are not here last.
function byEnding(runs) {
  const rank = ([run]) => TONE_ORDER.indexOf(run.tone);
  const groups = [...groupedBy(runs, (run) => run.ending).values()];
  return groups.sort((one, other) => rank(one) - rank(other) || inOrder(one[0].ending, other[0].ending));
}

class Runs {
  constructor({ runs, expected, kinds }, trust) {
    Object.assign(this, { expected, kinds, trust, items: runs.map(runFrom), scopes: [] });
    this.included = this.items.filter((run) => run.root);
    this.endings = byEnding(this.items);
  }

  // A link that lists just these runs.
  linkTo(items, label, ...children) {
    return link(`runs?scope=${this.scopes.push({ label, items }) - 1}`, ...children);
  }

  endingLink(alike, among) {
    const { ending } = alike[0];
    return this.linkTo(alike, [among, `: ${ending}`], html("strong", {}, number(alike.length)), ` ${ending}`);
  }

  omitting(words) {
    const isDigest = words.every((word) => /^(sha256:)?[0-9a-f]{8,}$/.test(word));
    const matches = (digest) => words.every((word) => digest.includes(word));
    return isDigest ? this.items.filter((run) => run.omitted.some(matches)) : [];
  }

  cells(run) {
    const { words } = run;
    const said = (text) => html("span", { class: `said ${run.tone}` }, text);
    const why = words.reason || (run.tone === "bad" && words.deviations[0]);
    const caption = run.id && run.id !== run.label && aside("ID ", sourced(abridged(run.id)));
    return [
      folded([sourced(abridged(run.label)), caption], () => this.details(run)),
      sourced(run.condition),
      [said(run.status), (why || run.whyNot) && aside(why ? quoted(why) : sentence(run.whyNot))],
      words.outcome && said(words.outcome),
      words.date,
    ];
  }

  details(run) {
    const { words, root } = run;
    const kinds = this.kinds.filter((kind) => kind.code in run.limitations);
    const limitation = (kind) => html("div", {}, withinBadge(kind), counted(run.limitations[kind.code], kind.unit));
    const extract = root && command(`evibag cat BUNDLE data/runs/${root.slice(7)}.tar`, this.trust, "> run.tar");
    return facts([
      ["Label", sourced(run.label)],
      ["Run ID", sourced(run.id)],
      ["Role", sourced(run.role)],
      ["Task", sourced(words.task)],
      ["Started", sourced(words.started)],
      ["Recorded reason", quoted(words.reason)],
      ["Superseded by", sourced(words.superseded_by)],
      ["Deviations", firstFew(words.deviations, quoted)],
      ["Its seal", firstFew(run.seal, sentence)],
      ["Losses", lossesOf(run).join(", ")],
      ["Left out", firstFew(run.omitted, code)],
      ["Limitations", kinds.map(limitation)],
      ["Root", root && code(root)],
      ["Its own page", root && [extract, command("evibag inspect run.tar --html run.html")]],
    ]);
  }

  textOf(run) {
    const { task, started, reason, deviations } = run.words;
    const own = [run.label, run.id, run.condition, run.role, run.root, run.ending, run.whyNot, task, started, reason];
    return own.concat(deviations, run.seal, run.omitted, lossesOf(run), Object.keys(run.limitations)).join(" ");
  }

  parts() {
    const listing = new Listing({
      style: "runs",
      headings: ["Run", "Condition", "Status", "Outcome", "Date"],
      sortKeys: [
        (run) => run.label,
        (run) => run.condition,
        (run) => run.status,
        (run) => run.words.outcome ?? "",
        (run) => run.words.started ?? "",
      ],
      noun: "run",
      items: this.items,
      cells: (run) => this.cells(run),
      pageSize: 25,
    });
    const search = new Search(listing, {
      label: "Search the runs",
      hint: "Label, ID, condition, digest or limitation code",
      groupLabel: "Status",
      groups: this.endings.map((runs) => [runs[0].ending, `${runs[0].ending} (${number(runs.length)})`]),
      groupOf: (run) => run.ending,
      textOf: (run) => this.textOf(run),
    });
    travel.routes.set("runs", (asked) => {
      const [run, scope] = [numbered(this.items, asked.get("run")), numbered(this.scopes, asked.get("scope"))];
      if (run) return search.showScope({ label: ["The run ", sourced(run.label)], items: [run] });
      return scope && search.showScope(scope);
    });
    return search.parts;
  }

  having(name) {
    return this.items.filter((run) => name in run.limitations);
  }

  gravelyLimited() {
    const grave = this.kinds.filter((kind) => kind.tone === "bad");
    return this.items.filter((run) => grave.some((kind) => kind.code in run.limitations));
  }

  limitationParts() {
    const cards = this.kinds.map((kind) => {
      const runs = this.having(kind.code);
      const rows = counted(sum(runs, (run) => run.limitations[kind.code]), kind.unit);
      const where = this.linkTo(runs, `The runs with ${kind.code}`, counted(runs.length, "run"));
      return limitationCard(kind, `within-${kind.code}`, kind.unit === "run" ? where : [rows, " in ", where]);
    });
    const none = html("p", {}, "No run discloses a limitation.");
    return [html("h3", { id: "within" }, "Within the runs"), cards.length ? cards : none];
  }

  // For the summary, as a run's records and seal give them.
  losses() {
    const losses = LOSSES.map((name) => {
      const runs = this.items.filter((run) => run.states[name]);
      const records = recordsThatAre(name, sum(runs, (run) => run.states[name]));
      const where = aside(`in ${counted(runs.length, "run")}`);
      return runs.length && [this.linkTo(runs, `The runs with ${records}`, records), where];
    });
    const sealed = this.having("seal.limitation");
    const toSealed = (words) => this.linkTo(sealed, "The runs whose seal lists a limitation", words);
    const said = firstFew([...new Set(sealed.flatMap((run) => run.seal))], sentence, toSealed, 3);
    return [sealed.length && [toSealed(`The seal of ${counted(sealed.length, "run")}`), said], ...losses];
  }
}
