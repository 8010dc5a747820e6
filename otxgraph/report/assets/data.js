// The rows that page/data.py writes, as objects, and a way to make elements.
// Names from a model only ever become text nodes or attribute values.

const data = JSON.parse(document.getElementById("data").textContent);
const strings = data.strings.map((entry) => (typeof entry === "string" ? entry : data.strings[entry[0]] + entry[1]));
const word = (index) => strings[index];
const byId = (id) => document.getElementById(id);

const nodes = data.nodes.map((row, index) => {
  const [op, original, reason, fate, scope, line, code] = row.slice(0, 7).map(word);
  const [names, times, madeBy, takenBy, duplicate, sources, into, home, inputs, outputs] = row.slice(7);
  return {
    anchor: `node-${index}`,
    names: names.map((name) => (name === null ? null : word(name))),
    name: word(names.findLast((name) => name !== null)),
    times: times.map(word),
    op, original, reason, fate, scope, line, code, madeBy, takenBy, duplicate, sources, into, home, inputs, outputs,
  };
});
const tensors = data.tensors.map(([name, type, makers], index) => ({
  anchor: `tensor-${index}`, name: word(name), type: word(type), makers,
}));
const rewrites = data.rewrites.map(([kind, optimizers, row], index) => ({
  anchor: `rewrite-${index}`, kind: word(kind), optimizers: word(optimizers), row,
}));
const loaded = data.loaded.map(([name, op, fate, into], index) => ({
  anchor: `file-${index}`,
  name: word(name),
  op: word(op),
  fate: word(fate),
  into: into.map((node) => nodes[node]),
}));
const modules = data.modules.map(([label, summary, parent, figure], index) => ({
  anchor: `module-${index}`, label: word(label), summary: word(summary), parent, figure,
}));

function boxesOf(figure) {
  return (figure?.[2] ?? []).map((box) => {
    const [classes, target, link, tip, ...lines] = box.map(word);
    return { classes, target, link, tip, lines };
  });
}

function siteAt(anchor) {
  const [name, line, code, panes] = data.sites[anchor];
  return {
    name: word(name),
    line: word(line),
    code: word(code),
    panes: panes.map(([caption, figure, kernels]) => ({
      caption: word(caption), figure, kernels: kernels.map((cells) => cells.map(word)),
    })),
  };
}

// make("td.n", "text", child) is <td class="n">text<child/></td>.
function make(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag);
  if (classes.length) element.classList.add(...classes);
  element.append(...children.flat(Infinity).filter(Boolean));
  return element;
}

function linkTo(anchor, ...children) {
  return Object.assign(make("a", children), { href: `#${anchor}` });
}

function markCurrent(element, current) {
  if (current) element.setAttribute("aria-current", "true");
  else element.removeAttribute("aria-current");
  return element;
}

// The page writes a module's path with dots or with slashes, and with * for any index.
const plain = (text) => text.toLowerCase().replaceAll("/", ".");
// ORT's profile puts these after a node's name.
const bare = (query) => query.trim().replace(/_(kernel_time|fence_before|fence_after)$/i, "");

// Every word of the query must be somewhere in the text.
function matcher(query) {
  const patterns = plain(bare(query)).split(/\s+/).filter(Boolean).map((part) => {
    const literal = part.replace(/[\\^$.+?()[\]{}|]/g, "\\$&");
    return new RegExp(literal.replace(/\*+/g, "(?:\\d+|\\*+)"));
  });
  return (text) => patterns.every((pattern) => pattern.test(plain(text)));
}
