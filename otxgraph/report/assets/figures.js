// Drawings: a pattern's blank SVG filled with one site's words, and linked highlights.

const blanks = byId("blanks").content.children;

function drawFigure(figure) {
  const [pattern, labels] = figure;
  const boxes = boxesOf(figure);
  if (pattern === null) {
    const named = boxes.filter((box) => box.target);
    return make("ul", named.map((box) => make("li", linkTo(box.target, box.lines.join(" ")))));
  }
  const drawing = document.importNode(blanks[pattern], true);
  drawing.querySelectorAll(".label").forEach((label, index) => {
    label.textContent = word(labels[index]);
  });
  drawing.querySelectorAll("g").forEach((group, index) => {
    const { classes, target, link, tip, lines } = boxes[index];
    group.setAttribute("class", classes);
    Object.assign(group.dataset, target && { target }, link && { link });
    group.querySelector("title").textContent = tip;
    group.querySelectorAll("text").forEach((line, at) => { line.textContent = lines[at]; });
  });
  return reachable(drawing);
}

function reachable(within) {
  for (const box of within.querySelectorAll("[data-target]")) {
    box.setAttribute("tabindex", "0");
    box.setAttribute("role", "link");
  }
  return within;
}

function showSite(group, anchor) {
  const view = group.querySelector(".site");
  const site = siteAt(anchor);
  view.dataset.site = anchor;
  view.querySelector(".where .name").textContent = site.name;
  view.querySelector(".anchor").textContent = anchor;
  group.querySelector(".share").href = `#${anchor}`;
  view.querySelector(".source").hidden = !site.line;
  view.querySelector(".source .line").textContent = site.line;
  view.querySelector(".source code").textContent = site.code;
  site.panes.forEach((pane, side) => {
    const canvas = view.querySelectorAll(".canvas")[side];
    canvas.replaceChildren(...(pane.figure ? [drawFigure(pane.figure)] : []));
    canvas.style.setProperty("--width", `${canvas.firstChild?.getAttribute("width") ?? 0}px`);
    view.querySelectorAll(".caption")[side].textContent = pane.caption;
    const table = view.querySelectorAll(".kernels")[side];
    if (table) showKernels(table, pane.kernels);
  });
  for (const row of group.querySelectorAll(".sites tr[id]")) markCurrent(row, row.id === anchor);
  view.querySelector(".place")?.replaceChildren(byId(anchor).sectionRowIndex + 1);
}

function showKernels(table, kernels) {
  const labels = [...table.tHead.rows[0].cells].slice(2).map((cell) => cell.textContent);
  table.hidden = !kernels.length;
  table.tBodies[0].replaceChildren(...kernels.map(([op, title, name, ...figures]) => make(
    "tr",
    make("td", op),
    Object.assign(make("td.name", name), { title }),
    labels.map((label, index) => {
      const cell = make("td.n", figures[index]);
      cell.dataset.label = label;
      return cell;
    }),
  )));
}

function highlight(event) {
  const source = event.target.closest?.(".panes [data-link]");
  for (const box of document.querySelectorAll(".linked")) box.classList.remove("linked");
  if (!source) return;
  for (const box of source.closest(".panes").querySelectorAll("[data-link]")) {
    const opposite = box.ownerSVGElement !== source.ownerSVGElement;
    const alike = box.classList[0] === source.classList[0] && box.dataset.link === source.dataset.link;
    if (box === source || (opposite && alike)) box.classList.add("linked");
  }
}

reachable(document);
document.addEventListener("pointerover", highlight);
document.addEventListener("focusin", highlight);
