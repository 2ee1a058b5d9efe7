// The prompt's objects: marked as you type, each with a box to drag, a LoRA and a bend.

const SMALLEST = 0.05; // of a box's side
const ARROWS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };

const within = (value, low, high) => Math.min(Math.max(value, low), high);
const hue = (index) => `--hue: ${(28 + 165 * index) % 360}`;
const placed = ([x0, y0, x1, y1]) =>
  `inset: ${100 * y0}% ${100 - 100 * x1}% ${100 - 100 * y1}% ${100 * x0}%`;

function moved([x0, y0, x1, y1], dx, dy) {
  [dx, dy] = [within(dx, -x0, 1 - x1), within(dy, -y0, 1 - y1)];
  return [x0 + dx, y0 + dy, x1 + dx, y1 + dy];
}

function resized([x0, y0, x1, y1], dx, dy) {
  return [x0, y0, within(x1 + dx, x0 + SMALLEST, 1), within(y1 + dy, y0 + SMALLEST, 1)];
}

function select(label, key, options, chosen, choose) {
  const items = [["", "none"], ...options].map(([value, text]) =>
    h("option", { value, selected: value === chosen }, text),
  );
  const onchange = (event) => choose(event.target.value || null);
  return h(
    "label",
    {},
    label,
    h("select", { onchange, "data-focus": key, ariaLabel: label }, items),
  );
}

/**
 * Its value is the choices as they were last made. The server carries them over to the prompt as
 * it is now, so a box outlasts the words that are half typed.
 */
kinds.objects = class extends Widget {
  reading = { prompt: "", spans: [], choices: [] };
  chosen = 0;

  start() {
    this.trigger("select"); // Gradio answers with the prompt
  }

  told() {
    if (this.words) this.read(...this.words);
  }

  async read(prompt, names) {
    const words = (this.words = [prompt, names]);
    if (this.isReading) return;
    this.isReading = true;
    const reading = await this.server
      .read(prompt, names, this.value)
      .finally(() => (this.isReading = false));
    if (words !== this.words) return this.read(...this.words);
    if (!reading) return; // the studio is not running
    this.reading = {
      ...this.reading,
      error: null,
      ...reading,
      ...(reading.error ? {} : { prompt }),
    };
    this.chosen = within(this.chosen, 0, Math.max(this.reading.choices.length - 1, 0));
    this.draw();
  }

  choose(index, changes) {
    this.chosen = index;
    if (changes.box) changes.box = changes.box.map((at) => Math.round(100 * at) / 100);
    this.reading.choices[index] = { ...this.reading.choices[index], ...changes };
    this.words = [...this.words]; // a reading that is under way knows nothing of this
    this.send([...this.reading.choices]);
  }

  /** Twins are numbered, as in the command. */
  title(index) {
    const { choices } = this.reading;
    const twins = choices.filter(({ text }) => text === choices[index].text);
    const number = twins.length > 1 ? `#${twins.indexOf(choices[index]) + 1}` : "";
    return choices[index].text + number;
  }

  marks() {
    const { prompt, spans, error } = this.reading;
    const letters = [...prompt]; // the ranges count code points
    const ranges = spans
      .flatMap((own, index) => own.map((span) => [...span, index]))
      .sort((a, b) => a[0] - b[0]);
    let end = 0;
    const pieces = ranges.flatMap(([from, to, index]) => [
      letters.slice(end, from).join(""),
      h("mark", { style: hue(index) }, letters.slice(from, (end = to)).join("")),
    ]);
    return problem(error) || h("p.marks", {}, pieces, letters.slice(end).join(""));
  }

  drag(event) {
    if (event.button || !this.reading.choices.length) return;
    const canvas = event.currentTarget;
    const frame = canvas.getBoundingClientRect();
    const at = (e) => [
      within((e.clientX - frame.x) / frame.width, 0, 1),
      within((e.clientY - frame.y) / frame.height, 0, 1),
    ];
    const held = event.target.closest(".box");
    const index = held ? +held.dataset.index : this.chosen;
    const [x, y] = at(event);
    const before = this.reading.choices[index].box;
    const change = event.target.matches(".corner") ? resized : moved;
    const shape = held ?? canvas.appendChild(h("div.box", { style: "display: none" }));
    let box;
    this.isDragging = true;
    canvas.setPointerCapture(event.pointerId);
    canvas.onpointermove = (e) => {
      const [u, v] = at(e);
      box = held
        ? change(before, u - x, v - y)
        : [Math.min(x, u), Math.min(y, v), Math.max(x, u), Math.max(y, v)];
      shape.style = `${hue(index)}; ${placed(box)}`;
    };
    canvas.onlostpointercapture = () => {
      canvas.onpointermove = this.isDragging = null;
      this.chosen = index;
      this.parts.delete("canvas");
      if (box && Math.min(box[2] - box[0], box[3] - box[1]) > SMALLEST - 0.01)
        this.choose(index, { box });
      else this.draw();
    };
  }

  box({ box }, index) {
    const onkeydown = (event) => {
      const [dx, dy] = ARROWS[event.key] ?? [];
      if (event.key === "Delete") this.choose(index, { box: null });
      if (dx === undefined) return;
      event.preventDefault();
      this.choose(index, {
        box: (event.shiftKey ? resized : moved)(box, dx * SMALLEST, dy * SMALLEST),
      });
    };
    const ariaLabel = `The box of ${this.title(index)}. Arrows move it, and with Shift resize it.`;
    const data = { "data-index": index, "data-focus": `box ${index}`, role: "group", ariaLabel };
    const style = `${hue(index)}; ${placed(box)}`;
    return h(
      "div.box",
      { ...data, style, tabIndex: 0, onkeydown },
      h("span", {}, this.title(index)),
      h("i.corner"),
    );
  }

  canvas(picture) {
    const { choices } = this.reading;
    const behind = picture
      ? h("img", { src: address(picture), alt: "", draggable: false })
      : h("div.blank");
    const boxes = choices.map((choice, index) => choice.box && this.box(choice, index));
    const hint = choices.length
      ? `Drag on the picture to place “${this.title(this.chosen)}”.`
      : "The prompt has no object to place.";
    return h(
      "div.placing",
      {},
      h("div.canvas", { onpointerdown: (event) => this.drag(event) }, behind, boxes),
      h("small", {}, hint),
    );
  }

  row(choice, index, bends) {
    const set = (name) => (value) => this.choose(index, { [name]: value });
    const onchange = () => ((this.chosen = index), this.draw());
    const radio = h("input", {
      type: "radio",
      name: "object",
      checked: index === this.chosen,
      onchange,
      "data-focus": `object ${index}`,
    });
    const share = 1 / this.reading.choices.length;
    const spare = [index * share, 0.25, (index + 1) * share, 0.75];
    const boxing = action(choice.box ? "Remove box" : "Add box", () =>
      set("box")(choice.box ? null : spare),
    );
    boxing.dataset.focus = `boxing ${index}`;
    const weigh = (event) => set("weight")(event.target.value === "" ? 1 : +event.target.value);
    const weight = h("input", {
      type: "number",
      step: 0.1,
      value: choice.weight,
      onchange: weigh,
      "data-focus": `weight ${index}`,
    });
    return h(
      "div.object",
      { style: hue(index) },
      h("div", {}, h("label", {}, radio, h("mark", {}, this.title(index))), boxing),
      h(
        "div.uses",
        {},
        select(
          "LoRA",
          `lora ${index}`,
          Object.entries(studio.news.loras),
          choice.lora,
          set("lora"),
        ),
        choice.lora && h("label.weight", {}, "Weight", weight),
        select("Bend", `bend ${index}`, bends, choice.bend, set("bend")),
      ),
    );
  }

  draw() {
    if (this.isDragging) return;
    const { prompt, spans, error, choices } = this.reading;
    const picture = studio.widgets.guide?.shown?.result.pictures.at(-1).file;
    const bends = studio.news.bends
      .filter((bend) => bend.subjects.some((subject) => subject.startsWith("Diffusion")))
      .map(({ file, name, detail }) => [
        file,
        file.startsWith("builtin:") ? name : `${name} (${detail})`,
      ]);
    this.fill([
      ["marks", [prompt, spans, error], () => this.marks()],
      ["canvas", [picture, choices, this.chosen], () => this.canvas(picture)],
      ...choices.map((choice, index) => [
        index,
        [choice, this.title(index), index === this.chosen, choices.length, bends, studio.news.loras],
        () => this.row(choice, index, bends),
      ]),
    ]);
  }
};
