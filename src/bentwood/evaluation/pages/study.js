// The server holds every vote. The page holds who is voting, and the one pair that it shows.
const $ = (id) => document.getElementById(id);
const LOOK_MS = 400; // A vote sooner than this after a pair appears is a double click's second half.
const PATIENCE_MS = 10000;
let rater, view, lookTimer, busy = false;

// Every request is safe to repeat, so one that gets no answer is sent once more.
async function ask(path, options, unanswered = "The study does not answer. Try again once it is running.") {
  const send = async () => {
    const reply = await fetch(path, { ...options, signal: AbortSignal.timeout(PATIENCE_MS) });
    return { ok: reply.ok, text: await reply.text() };
  };
  const { ok, text } = await send().catch(send).catch(() => ({ text: unanswered }));
  if (!ok) throw new Error(text);
  return JSON.parse(text);
}

function markChoice() {
  for (const part of document.querySelectorAll("[data-choice]")) {
    const chosen = part.dataset.choice === view.choice;
    if (part.matches("img")) part.classList.toggle("chosen", chosen);
    else part.ariaPressed = chosen;
  }
  $("next").disabled = $("skip").disabled = !view.choice;
}

// Show the rater's pair of that number; with none, the first that has no vote.
async function show(number, unanswered) {
  view = await ask("pair?" + new URLSearchParams(number === undefined ? { rater } : { rater, number }), {}, unanswered);
  clearTimeout(lookTimer);
  $("question").disabled = true;
  $("sides").style.visibility = "hidden";
  $("welcome").hidden = true;
  document.querySelector("main").hidden = false;
  $("question").hidden = !view.pair;
  $("back").disabled = !view.number;
  $("place").textContent = view.pair ? `Pair ${view.number + 1};` : "";
  $("progress").textContent = `${view.done} of ${view.total} done`;
  $("prompt").textContent = view.prompt ?? "That was the last pair. Thank you.";
  markChoice();
  if (!view.pair) return;
  await Promise.all(["left", "right"].map((side) => {
    $(side).src = "picture?" + new URLSearchParams({ rater, pair: view.pair, side });
    return $(side).decode().catch(() => { throw new Error("A picture did not load. Reload the page."); });
  }));
  $("sides").style.visibility = "visible";
  lookTimer = setTimeout(() => { $("question").disabled = false; }, LOOK_MS);
}

async function step(work) {
  if (busy) return;
  busy = document.body.ariaBusy = true;
  $("problem").textContent = $("notice").textContent = "";
  await work().catch((error) => { $("problem").textContent = error.message; });
  busy = document.body.ariaBusy = false;
}

const enter = (name) => step(async () => {
  $("who").textContent = $("rater").value = rater = name;
  await show();
  sessionStorage.rater = name;
  if (view.done) $("notice").textContent = "This name has voted before, so its session resumes.";
});

const vote = (choice) => $("question").disabled || step(async () => {
  const body = JSON.stringify({ rater, pair: view.pair, choice });
  await ask("vote", { method: "POST", headers: { "Content-Type": "application/json" }, body },
    "The study does not answer, so this vote may or may not be saved. Vote again once it is running: a pair counts only once.");
  view.choice = choice;
  markChoice();
  await show(view.number + 1, "Your vote is saved, but the study no longer answers. Press Next once it is running.");
});

$("welcome").onsubmit = (event) => { event.preventDefault(); enter($("rater").value); };
$("leave").onclick = () => sessionStorage.removeItem("rater");
$("back").onclick = () => step(() => show(view.number - 1));
$("next").onclick = () => step(() => show(view.number + 1));
$("skip").onclick = () => step(show);
$("question").onclick = ({ target }) => { if (target.dataset.choice) vote(target.dataset.choice); };
// A clicked button would keep the focus, and then Space or Enter would vote.
document.onmousedown = (event) => { if (event.target.matches("main button")) event.preventDefault(); };

const VOTE_KEYS = { ArrowLeft: "left", ArrowDown: "tie", ArrowRight: "right" };
document.onkeydown = (event) => {
  if (!view || event.altKey || event.ctrlKey || event.metaKey || event.shiftKey) return;
  if (event.key in VOTE_KEYS) event.repeat || vote(VOTE_KEYS[event.key]);
  else if (event.key === "Backspace") $("back").click();
  else if (event.key === "Enter" && !event.target.matches("a, button")) $("next").click();
  else return;
  event.preventDefault();
};

if (sessionStorage.rater) enter(sessionStorage.rater);
