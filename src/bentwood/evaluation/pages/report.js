// images[method][case] is one image, and method 0 is plain. Users' words are only ever set as text.
const $ = (id) => document.getElementById(id);
const PAGE = 60;
const FLAGS = { fixed: "Fixed.", spoiled: "Spoiled." };
let waiting = []; // the cases of the chosen filter that are not on the page yet

// A copy of a template, with these texts in the parts that their keys select.
function filled(template, texts) {
  const copy = $(template).content.firstChild.cloneNode(true);
  for (const [part, text] of Object.entries(texts)) copy.querySelector(part).textContent = text;
  return copy;
}

function side(method, index) {
  const { right, seen, thumbnail, file } = images[method][index];
  const figure = filled("side", { bdi: methods[method], span: { true: ": right", false: ": wrong" }[right], small: seen });
  const image = figure.querySelector("img");
  image.alt = methods[method];
  image.onerror = () => image.replaceWith(`To see this image, open the report in the evaluation's folder, which holds ${file}.`);
  image.src = thumbnail ?? file;
  return figure;
}

function pair(index) {
  const method = $("method").value, { outcome, change } = images[method][index], { prompt, seed } = cases[index];
  const article = filled("pair", { b: FLAGS[outcome], bdi: prompt, small: `seed ${seed}` });
  article.className = outcome;
  article.dataset.change = change;
  article.append(side(0, index), side(method, index));
  return article;
}

function showMore() {
  $("pairs").append(...waiting.splice(0, PAGE).map(pair));
  $("more").hidden = !waiting.length;
  $("more").textContent = `Show more (${waiting.length} left)`;
}

function showPairs() {
  const entries = images[$("method").value];
  const order = [...entries.keys()].sort((a, b) => entries[b].change - entries[a].change);
  for (const filter of $("filters").querySelectorAll("input")) {
    const found = order.filter((index) => ["all", entries[index].outcome].includes(filter.id));
    filter.nextElementSibling.textContent = found.length;
    if (filter.checked) waiting = found;
  }
  $("pairs").replaceChildren();
  showMore();
}

for (const link of document.querySelectorAll("a[data-filter]")) link.onclick = () => {
  $("method").value = link.dataset.method;
  $(link.dataset.filter).checked = true;
  showPairs();
};
$("more").onclick = showMore;
$("gallery").onchange = window.onpageshow = showPairs; // by then, a reload has restored the controls
