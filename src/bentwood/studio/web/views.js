// Jobs: each form's view of its own, and the list of them all.

const meter = (job) =>
  h("div.meter", { "data-job": job.id }, h("progress", { ariaLabel: job.title }), h("span"));

/** What a job is doing, with the button that changes that. */
function standing(job, widget) {
  const ahead = studio.news.jobs[job.ahead];
  const stopper = (label, { id }) => action(label, () => widget.server.stop(id));
  const resume = action(job.kind === "training" ? "Resume" : "Start again", async () => {
    widget.refusal = await widget.server.resume(job.id);
    widget.draw();
  });
  const parts = {
    waiting: ahead
      ? [
          h("span", {}, `Waiting for “${ahead.title}”`),
          meter(ahead),
          stopper("Stop that", ahead),
          stopper("Cancel", job),
        ]
      : [h("span", {}, "Starting"), stopper("Cancel", job)],
    running: [meter(job), stopper("Stop", job)],
    stopping: [h("span", {}, "Stopping after this step")],
    stopped: [
      h("span", {}, job.kind === "training" && job.status ? `Stopped. ${job.status}.` : "Stopped."),
      resume,
    ],
    failed: [problem(job.status), job.kind === "training" && resume],
    done: [job.kind === "training" && h("span", {}, `Done. ${job.status}.`)],
  };
  return h("div.standing", { "data-state": job.state }, parts[job.state]);
}

/** The shelf of a tab takes a trained bend. */
function play(bend, subject) {
  reach(subject === "Photographs" ? "photo" : "sheet", (view) =>
    view.send({ ...view.value, bend }, "click"),
  );
}

function saving({ saves = [], bend, subject }) {
  const links = saves.map(({ label, file }) =>
    h("a.action", { href: address(file), download: "" }, label),
  );
  return h("div.saves", {}, bend && action("Play it", () => play(bend, subject)), links);
}

function film(file) {
  if (file.includes(".gif?")) return h("img.film", { src: address(file), alt: "The loop" });
  return h("video.film", {
    src: address(file),
    controls: true,
    loop: true,
    muted: true,
    autoplay: true,
    playsInline: true,
  });
}

/** On a phone it is closed, so that the controls are near the picture. */
const panel = (look, title, ...children) =>
  h(`details.${look}`, { open: innerWidth > 640 }, h("summary", {}, title), children);

function maps(file) {
  const entry = (look, text) => h("li", {}, h(`i.${look}`), text);
  const image = h("img", { src: address(file), alt: "Each object's attention map over the steps" });
  return panel(
    "maps",
    "Where each object was found, step by step",
    h("div.wide", { tabIndex: 0 }, image),
    h(
      "ul.legend",
      {},
      entry("heat", "attention on its words, low to high"),
      entry("region", "its region"),
      entry("bound", "its box"),
    ),
  );
}

function remake(command) {
  const copy = action("Copy", async () => {
    await navigator.clipboard.writeText(command);
    copy.textContent = "Copied";
  });
  const words = command.split(/(?<= )(?=--)/).map((word) => h("span", {}, word));
  return panel("command", "The command that remakes it", h("div", {}, h("code", {}, words), copy));
}

function outcome(result) {
  const figure = ({ label, file }) => {
    const image = h("img", { src: address(file), alt: label });
    return h(
      "figure",
      {},
      h("a", { href: image.src, target: "_blank" }, image),
      h("figcaption", {}, label),
    );
  };
  return h(
    "div.outcome",
    {},
    result.pictures?.length > 0 && h("div.pictures", {}, result.pictures.map(figure)),
    result.video && film(result.video),
    result.notes.map(note),
    (result.saves || result.bend) && saving(result),
    result.maps && maps(result.maps),
    result.command && remake(result.command),
  );
}

/** Its value names a job, or an error. The last result stays, dimmed, until the next is there. */
kinds.view = class extends Widget {
  get job() {
    return studio.news.jobs[this.value?.job];
  }

  /** After a reload, it shows the job that this browser tab last showed, with its form. */
  start() {
    const job = sessionStorage.getItem(this.name);
    if (this.value || this.name === "maps") return;
    if (["guide", "sheet", "photo"].includes(this.name) || (job && this.name === "training"))
      this.open(job);
    else if (job) {
      this.props.value = { job }; // it shares its form with another view
      listen();
    }
  }

  /** One at a time, since an answer sets the value. */
  open(job) {
    if (this.isOpening) this.next = job;
    else this.send({ job }, "select");
    this.isOpening = true;
  }

  told() {
    const next = this.next;
    this.isOpening = this.next = null;
    if (next) return this.open(next);
    this.refusal = null;
    if (this.value.job) sessionStorage.setItem(this.name, this.value.job);
    else this.shown = null;
    listen();
    if (this.value.error) this.draw();
  }

  draw() {
    const job = this.job;
    const error = this.value?.error ?? this.refusal;
    if (job && (job.state === "done" || job.kind === "training")) this.shown = job;
    const result = this.shown?.result;
    const isFresh = !error && job && job === this.shown;
    Object.assign(this.element.dataset, {
      state: error ? "refused" : (job?.state ?? ""),
      job: job?.id ?? "",
    });
    this.element.classList.toggle("stale", !isFresh);
    this.fill([
      ["error", error, () => problem(error)],
      [
        "standing",
        job && [job.id, job.state, job.status, job.ahead],
        () => job && standing(job, this),
      ],
      ["outcome", result, () => result && outcome(result)],
    ]);
    if (this.name === "photo") document.body.classList.toggle("has-video", !!result?.is_frame);
  }
};

/** What an upload or a save has to say. An error lasts until its tab's view has another job. */
kinds.message = class extends Widget {
  get beside() {
    return studio.widgets[this.name.replace("-message", "")]?.value?.job;
  }

  told() {
    this.during = this.beside;
    this.draw();
    const file = this.value.download;
    if (file) h("a", { href: address(file), download: "" }).click();
  }

  draw() {
    const said = { ...this.value, error: this.during === this.beside ? this.value?.error : null };
    this.fill([["said", said, () => problem(said.error) ?? note(said.note)]]);
  }
};

kinds.work = class extends Widget {
  row(job) {
    const picture = job.result.poster ?? job.result.pictures?.at(-1)?.file;
    const open = () => reach(job.kind, (view) => view.open(job.id));
    return h(
      "article",
      { "data-job": job.id },
      picture
        ? h("img", { src: address(picture), alt: "", loading: "lazy" })
        : h("div.blank", {}, job.result.video && "▶"),
      h("div.about-job", {}, h("h3", {}, job.title), standing(job, this)),
      h("div.buttons", {}, TABS[job.kind] && action("Open", open), saving(job.result)),
    );
  }

  draw() {
    const { jobs, listed, older, folder } = studio.news;
    const rows = listed.map((id) => jobs[id]).filter((job) => job.kind !== "thumbnail");
    const where = `${older ? `${older} older results, and all` : "All"} the files are in ${folder}.`;
    this.fill([
      ["refusal", this.refusal, () => problem(this.refusal)],
      ...rows.map((job) => [job.id, job, () => this.row(job)]),
      ["where", where, () => h("p.about", {}, where)],
    ]);
  }
};
