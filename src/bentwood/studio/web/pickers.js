// Choosing by picture: bends from the shelf, and a layer by its feature maps.

function card({ key, file, name, detail, mark, onclick }) {
  return h(
    "button.card",
    {
      onclick,
      title: detail ? `${name}: ${detail}` : name,
      "aria-pressed": !!mark,
      "data-focus": key,
    },
    file ? h("img", { src: address(file), alt: "", loading: "lazy" }) : h("div.blank"),
    mark && h("span.mark", { ariaHidden: true }, mark),
    h("span.name", {}, name),
    detail && h("small", {}, detail),
  );
}

/** Its value lists files. The Bend tab chains them in order; a photograph takes one. */
kinds.shelf = class extends Widget {
  chains = this.name === "chain";
  subjects = this.chains ? ["Generator"] : ["Photographs", "Diffusion decoder"];

  start() {
    this.trigger("select"); // Gradio answers with the subject
  }

  offer(subject) {
    this.subjects = [subject];
    document.body.classList.toggle("has-prompt", subject !== "Generator");
    this.draw();
  }

  toggle(file) {
    const others = this.value.filter((other) => other !== file);
    if (!this.chains) this.send([file]);
    else this.send(others.length < this.value.length ? others : [...others, file]);
  }

  draw() {
    // Only the first subject offers its shipped bends: the built-in decoder's do not suit photographs.
    const fits = ({ file, subjects }) =>
      this.subjects.some((s, i) => subjects.includes(s) && !(i && file.startsWith("builtin:")));
    const bends = studio.news.bends.filter(fits);
    const chain = this.value.filter((file) => bends.some((bend) => bend.file === file));
    const cards = bends.map(({ file, name, detail, thumbnail }) => {
      const place = chain.indexOf(file) + 1;
      const mark = place && (this.chains ? `${place}` : "✓");
      const own = file.startsWith("builtin:") ? "" : detail;
      const data = { key: `${this.name} ${file}`, file: thumbnail, name, detail: own, mark };
      return [file, data, () => card({ ...data, onclick: () => this.toggle(file) })];
    });
    const none = () =>
      note("There is no bend for this model yet; train one in the Train tab, or load a file.");
    this.fill(cards.length || !studio.news.version ? cards : [["none", null, none]]);
  }
};

/** Its value holds a layer for each subject. The layers are the result of the view "maps". */
kinds.layers = class extends Widget {
  draw() {
    const job = studio.widgets.maps?.job;
    const { subject, usual, steps, layers = [] } = job?.state === "done" ? job.result : {};
    const cards = layers.map(({ label, file }) => {
      const mark = label === (this.value[subject] ?? usual) && "✓";
      const name = label.replace(/^(vae\.decoder|unet|transformer)\./, "");
      const data = {
        key: label,
        file,
        name,
        detail: label === usual && `as usual, for ${steps} steps`,
        mark,
      };
      return [
        label,
        data,
        () => card({ ...data, onclick: () => this.send({ ...this.value, [subject]: label }) }),
      ];
    });
    const title = () =>
      h("h3", {}, "The layer to bend. Those at the top change textures; those below, shapes.");
    this.fill([["title", null, title], ...cards]);
  }
};
