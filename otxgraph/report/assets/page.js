// Links and keys. Every place on the page has an address, so that a link to it can be shared.

function reveal(element, always) {
  const { top } = element.getBoundingClientRect();
  if (always || top < 40 || top > innerHeight / 2) element.scrollIntoView();
}

function show(anchor) {
  const [, kind, index] = /^(node|tensor|file|module)-(\d+)$/.exec(anchor) ?? [];
  const item = { node: nodes, tensor: tensors, file: loaded, module: modules }[kind]?.[index];
  const element = byId(anchor);
  if (item && kind === "module") {
    showModule(index);
    reveal(byId("trail"));
  } else if (item) {
    const inViewport = viewport.contains(document.activeElement);
    byId("found").replaceChildren();
    ({ node: showNode, tensor: showTensor, file: showLoaded })[kind](item);
    if (!inViewport) byId("lineage").focus({ preventScroll: true });
    reveal(byId("model"));
  } else if (element?.closest(".groups > tbody")) {
    const inside = element.closest(".groups > tbody").contains(document.activeElement);
    const group = openGroup(element);
    if (!inside) group.querySelector("summary").focus({ preventScroll: true });
    reveal(group, !inside);
  } else if (element) {
    element.tabIndex = -1;
    element.focus({ preventScroll: true });
    element.scrollIntoView();
  }
}

function go(anchor, source) {
  const opened = source.closest(".opened");
  if (opened) remember(opened.parentElement);
  // A notebook's frame has no address of its own.
  if (location.protocol !== "about:" && location.hash !== `#${anchor}`) history.pushState(null, "", `#${anchor}`);
  show(anchor);
}

document.addEventListener("click", (event) => {
  const source = event.target.closest("a[href^='#'], [data-target]");
  if (!source || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  go(source.dataset.target ?? source.getAttribute("href").slice(1), source);
});
document.addEventListener("keydown", (event) => {
  if (event.key === "Enter" && event.target.dataset?.target) go(event.target.dataset.target, event.target);
  if (event.key === "/" && !event.target.matches("input") && !event.ctrlKey && !event.metaKey) {
    event.preventDefault();
    byId("model").scrollIntoView();
    byId("find").focus({ preventScroll: true });
    byId("find").select();
  }
});
for (const button of document.querySelectorAll("[data-step]")) {
  button.addEventListener("click", () => {
    const row = byId(button.closest(".site").dataset.site);
    const rows = [...row.parentElement.rows];
    go(rows.at((row.sectionRowIndex + Number(button.dataset.step)) % rows.length).id, button);
  });
}
addEventListener("beforeprint", () => {
  if (document.querySelector(".groups [open]")) return;
  const leading = [...document.querySelectorAll(".cards a")].map((card) => opener(byId(card.hash.slice(1))));
  const turn = (open) => leading.forEach((details) => { details.open = open; });
  turn(true);
  addEventListener("afterprint", () => turn(false), { once: true });
});
addEventListener("hashchange", () => show(location.hash.slice(1)));

// A notebook's frame may not use storage, nor may a browser that blocks it.
function withStorage(use) {
  try {
    return use(localStorage);
  } catch {
    return null;
  }
}

const { style: rootStyle } = document.documentElement;
rootStyle.colorScheme = withStorage((storage) => storage.getItem("otxgraph-theme")) ?? "";
byId("theme").addEventListener("click", () => {
  const preferred = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  rootStyle.colorScheme = (rootStyle.colorScheme || preferred) === "dark" ? "light" : "dark";
  withStorage((storage) => storage.setItem("otxgraph-theme", rootStyle.colorScheme));
});

document.documentElement.classList.add("js");
showModule(0);
// The browser's own jump to the address comes later, and knows nothing of closed rows.
if (location.hash) addEventListener("load", () => show(location.hash.slice(1)));
