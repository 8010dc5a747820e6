// Finding a node or tensor by any name that it has, by its module or by its source line.

const MATCHES = 50;
const namesOf = (item) => [item.name, item.original, ...(item.names ?? [])].filter(Boolean);

function find(query) {
  const matches = matcher(query);
  const wanted = [query.trim(), bare(query)];
  const closeness = (item) => {
    const has = (alike) => namesOf(item).some((name) => wanted.some((word) => alike(word) === alike(name)));
    return has(String) + has(plain);
  };
  const found = !query.trim() ? [] : [...nodes, ...tensors, ...loaded]
    .filter((item) => matches([item.op, item.scope, item.line, ...namesOf(item)].join(" ")))
    .map((item) => [closeness(item), item])
    .sort(([one], [other]) => other - one);
  const rows = found.slice(0, MATCHES).map(([, item]) => make(
    "li", linkTo(item.anchor, make("span.name", item.name), make("span.quiet", ` ${item.op ?? "tensor"}`)),
  ));
  if (found.length > MATCHES) rows.push(make("li.quiet", `${found.length - MATCHES} more: add a word.`));
  if (query.trim() && !found.length) rows.push(make("li.quiet", "No node, tensor or module has that name."));
  byId("found").replaceChildren(...rows);
}

// The arrow keys go from the search box through the results, and back.
function stepThroughResults(event) {
  const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
  if (!step) return;
  event.preventDefault();
  const stops = [byId("find"), ...byId("found").querySelectorAll("a")];
  stops[stops.indexOf(event.target) + step]?.focus();
}

byId("find").addEventListener("input", (event) => find(event.target.value));
byId("find").addEventListener("focus", (event) => find(event.target.value));
byId("find").addEventListener("keydown", (event) => {
  if (event.key === "Enter") byId("found").querySelector("a")?.click();
});
byId("find").addEventListener("keydown", stepThroughResults);
byId("found").addEventListener("keydown", stepThroughResults);
