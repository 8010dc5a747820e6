// Following a node or tensor through the levels.

const LISTED = 12;
const SOURCES = { "-1": "not in the graph", "-2": "an input of the model", "-3": "a constant" };
const unique = (items) => [...new Set(items)];

function listOf(items, describe) {
  const rows = items.map((item) => make("li", describe(item)));
  if (rows.length <= LISTED + 1) return make("ul", rows);
  const rest = make("details", make("summary", `${rows.length - LISTED} more`), make("ul", rows.slice(LISTED)));
  return [make("ul", rows.slice(0, LISTED)), rest];
}

function nodeLine(node, level) {
  const name = make("span.name", node.names?.[level] ?? node.name);
  const time = node.times?.[level];
  return [`${node.op} `, linkTo(node.anchor, name), time && make("span.quiet.word", ` ${time}`)];
}

function tensorLine(tensor) {
  return [linkTo(tensor.anchor, make("span.name", tensor.name)), make("span.quiet", ` ${tensor.type}`)];
}

function rewriteLine(rewrite) {
  const anchor = byId(rewrite.anchor) ? rewrite.anchor : `fusion-${rewrite.row}`;
  return [linkTo(anchor, rewrite.kind), make("span.quiet", ` by ${rewrite.optimizers}`)];
}

// For each level: the nodes that `start` came from or became, the rewrites that led there, and
// the nodes whose line begins or ends there.
function follow(start, born) {
  const steps = data.levels.map(() => ({ found: [], through: [], loose: [] }));
  steps[born].found = start;
  const walk = (from, to, via, side) => {
    const ended = steps[from].found.filter((node) => node.names[to] === null);
    const next = (node) => (ended.includes(node) ? node[side].map((index) => nodes[index]) : [node]);
    steps[to].found = unique(steps[from].found.flatMap(next));
    Object.assign(steps[Math.max(from, to)], {
      through: unique(ended.map((node) => rewrites[node[via]])),
      loose: ended.filter((node) => !node[side].length),
    });
  };
  for (let level = born; level > 0; level--) walk(level, level - 1, "madeBy", "sources");
  for (let level = born; level < steps.length - 1; level++) walk(level, level + 1, "takenBy", "into");
  return steps;
}

function looseLine(node, level) {
  if (node.names[level] !== null) return `${node.op} was inserted${node.reason && `: ${node.reason}`}.`;
  const twin = nodes[node.duplicate];
  return twin ? [`${node.op} merged with `, nodeLine(twin)] : `${node.op} was ${node.fate || "replaced"}.`;
}

function timeline(steps, chosen, inFile) {
  const rows = steps.map(({ found, through, loose }, level) => (found.length || through.length) && make(
    "li",
    make("b", data.levels[level]),
    through.length ? listOf(through, rewriteLine) : level > 0 && make("span.quiet", " unchanged"),
    listOf(loose, (node) => looseLine(node, level)),
    listOf(found, (node) => markCurrent(make("span", nodeLine(node, level)), node === chosen)),
  ));
  const fileLine = (node) => [nodeLine(node), make("span.quiet", `: ${node.fate}`)];
  return make("ol", inFile.length && make("li", make("b", "in the file"), listOf(inFile, fileLine)), rows);
}

function present(title, name, ...children) {
  byId("lineage").replaceChildren(...make("div", make("h3", title), make("p.name", name), children).children);
}

// Show the module in which the first of some nodes runs.
function locate(steps) {
  const [running] = steps.at(-1).found;
  if (running) showModule(running.home, running.anchor);
  else viewport.querySelector(".chosen")?.classList.remove("chosen");
}

const section = (title, items, describe) => items.length && [make("h4", title), listOf(items, describe)];
const lineageOf = (node) => follow([node], node.names.findIndex((name) => name !== null));

function showNode(node) {
  const steps = lineageOf(node);
  const inFile = loaded.filter(({ into }) => into.some((other) => steps[0].found.includes(other)));
  const renamed = node.madeBy === null && node.original !== node.names[0];
  present(
    node.op,
    node.name,
    renamed && make("p.quiet", node.original ? `Named ${node.original} in the file.` : "It has no name in the file."),
    node.scope && make("p.quiet", "In ", make("span.name", node.scope)),
    node.line && make("p.source", `${node.line} `, make("code", node.code)),
    timeline(steps, node, inFile),
    section("Reads", node.inputs.map((index) => tensors[index]), tensorLine),
    section("Writes", node.outputs.map((index) => tensors[index]), tensorLine),
  );
  locate(steps);
}

function showLoaded(node) {
  const steps = follow(node.into, 0);
  present(node.op, node.name, timeline(steps, null, [node]));
  locate(steps);
}

function showTensor(tensor) {
  const index = tensors.indexOf(tensor);
  const rows = tensor.makers.map((maker, level) => {
    const before = nodes[tensor.makers[level - 1]];
    const rewrite = rewrites[before?.names[level] === null ? before.takenBy : null];
    const source = maker < 0 ? SOURCES[maker] : ["written by ", nodeLine(nodes[maker], level)];
    return make("li", make("b", data.levels[level]), make("ul", rewrite && make("li", rewriteLine(rewrite)), make("li", source)));
  });
  const consumers = nodes.filter((node) => node.inputs.includes(index));
  present(`Tensor ${tensor.type}`, tensor.name, make("ol", rows), section("Read by", consumers, nodeLine));
  const maker = nodes[tensor.makers.findLast((found) => found >= 0)];
  if (maker) locate(lineageOf(maker));
}
