// What every widget shares. Text reaches the page as text nodes alone, and never as HTML.

const TABS = {
  guide: "Guide",
  sheet: "Bend",
  loop: "Bend",
  training: "Train",
  photo: "Photo & video",
  video: "Photo & video",
};

const kinds = {};
const errands = {}; // what a widget is to do in place of its start
const studio = (window.studio = {
  widgets: {},
  news: { jobs: {}, listed: [], progress: {}, bends: [], loras: {} },

  /** Gradio mounts a tab's widgets when the tab is first seen. */
  mount(kind, name, gradio) {
    const widget = (studio.widgets[name] = new kinds[kind](name, gradio));
    widget.draw();
    setTimeout(() => (errands[name] ? errands[name](widget) : widget.start()));
    if (!listening) listen();
  },
});

/** An element. A property that begins with "aria-" or "data-", or is "style", is an attribute. */
function h(tag, properties, ...children) {
  const [name, ...classes] = tag.split(".");
  const element = document.createElement(name);
  element.classList.add(...classes);
  for (const [key, value] of Object.entries(properties ?? {})) {
    if (/^(aria-|data-|role$|style$)/.test(key)) element.setAttribute(key, value);
    else element[key] = value;
  }
  element.append(...children.flat().filter(Boolean));
  return element;
}

const address = (file) => `${studio.news.files}/${file}`;
const isActive = (job) => ["waiting", "running", "stopping"].includes(job?.state);
const action = (label, onclick) => h("button.action", { onclick }, label);
const problem = (text) => text && h("p.problem", { role: "alert" }, text);
const note = (text) => text && h("p.note", { role: "status" }, text);

/** Turn to the tab that holds a view, and run an errand there. */
function reach(name, errand) {
  if (studio.widgets[name]) errand(studio.widgets[name]);
  else errands[name] = errand;
  const tabs = [...document.querySelectorAll("[role=tab], .overflow-dropdown button")];
  tabs.find((tab) => tab.textContent.trim() === TABS[name]).click();
}

/** A part of the page with a value that Gradio carries. `draw` shows that value and the news. */
class Widget {
  constructor(name, { element, props, trigger, watch, server }) {
    Object.assign(this, { name, element, props, trigger, server, parts: new Map() });
    watch("value", () => this.told());
  }

  get value() {
    return JSON.parse(JSON.stringify(this.props.value ?? null));
  }

  /** Set the value, and tell the server. */
  send(value, event = "input") {
    this.props.value = value;
    this.draw();
    setTimeout(() => this.trigger(event));
  }

  start() {}

  told() {
    this.draw();
  }

  /** Parts are [name, data, build]. One whose data is the same stays, with its focus and video. */
  fill(parts, parent = this.element) {
    const focus = document.activeElement?.dataset?.focus;
    const nodes = parts.map(([name, data, build]) => {
      const text = JSON.stringify([data]);
      if (this.parts.get(name)?.text !== text) this.parts.set(name, { text, node: build() });
      return this.parts.get(name).node;
    });
    for (const child of [...parent.children]) if (!nodes.includes(child)) child.remove();
    nodes.filter(Boolean).forEach((node, index) => {
      if (parent.children[index] !== node)
        parent.insertBefore(node, parent.children[index] ?? null);
    });
    if (focus && document.activeElement === document.body) {
      [...parent.querySelectorAll("[data-focus]")].find((e) => e.dataset.focus === focus)?.focus();
    }
  }
}

function showProgress() {
  for (const meter of document.querySelectorAll(".meter")) {
    const [share, status] = studio.news.progress[meter.dataset.job] ?? [0, ""];
    meter.querySelector("progress").value = share;
    meter.querySelector("span").textContent = share
      ? `${status} · ${Math.floor(100 * share)}%`
      : status;
  }
}

function drawAll() {
  for (const widget of Object.values(studio.widgets)) widget.draw();
  showProgress();
  const busy = Object.values(studio.news.jobs).filter(
    (job) => isActive(job) && !job.preview,
  ).length;
  const tab = [...document.querySelectorAll("[role=tab]")].find(
    (tab) => tab.textContent.trim() === "Work",
  );
  if (tab) tab.dataset.busy = busy || "";
}

let listening;

/** Ask for news without end. A hidden tab does not, since a browser has few connections. */
async function listen() {
  listening?.abort();
  const { signal } = (listening = new AbortController());
  let seen = "";
  while (!signal.aborted && !document.hidden) {
    const shown = Object.values(studio.widgets).map((widget) => widget.value?.job);
    const query = new URLSearchParams([
      ["seen", seen],
      ...shown.filter(Boolean).map((id) => ["job", id]),
    ]);
    try {
      const news = await (
        await fetch(`/studio/news?${query}`, { signal, cache: "no-store" })
      ).json();
      if (news.files !== (studio.news.files ?? news.files)) return location.reload(); // a new studio
      Object.assign(studio.news, news);
      seen = studio.news.version;
      document.body.classList.remove("cut-off");
      news.version ? drawAll() : showProgress();
    } catch (error) {
      if (signal.aborted) return;
      if (!(error instanceof TypeError)) console.error(error);
      document.body.classList.add("cut-off");
      await new Promise((resolve) => setTimeout(resolve, 1000));
    }
  }
}

document.addEventListener("visibilitychange", () => listening && listen());
