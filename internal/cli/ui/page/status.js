// The consumer as a whole: figures, stalls, charts, partitions and workers.

import { poll } from "./api.js";
import { Chart } from "./chart.js";
import { $, ask, badge, brief, code, el, empty, fill, number, steadily, table, time, whenChanged } from "./dom.js";

// trouble says why the page is out of date, or with no message that it is not.
export function trouble(message) {
  steadily(() => {
    $("trouble").textContent = message ?? "";
    $("trouble").hidden = !message;
  });
  document.body.classList.toggle("stale", Boolean(message));
}

function health(tone, text) {
  fill($("health"), text).className = `badge ${tone}`;
}

function drawTiles(s) {
  const tile = (name, value, tone = "") => el("div", { class: tone }, el("dt", {}, name), el("dd", {}, number(value)));
  fill($("tiles"),
    tile("Backlog", s.backlog),
    tile("In flight", s.in_flight),
    tile("Retrying", s.retrying),
    tile("Parked keys", s.parked_keys),
    tile("Timers", s.timers),
    tile("Overdue outbox", s.overdue, s.overdue ? "warn" : ""),
    tile("Dead letters", s.dead_letters, s.dead_letters ? "bad" : ""),
    tile("Workers", s.workers.length, s.workers.length ? "" : "bad"));
}

const drawStalls = whenChanged((stalls) => fill($("stalls"), stalls.map((stall) =>
  el("p", { class: "notice warn" }, stall.message.split("`").map((part, i) => (i % 2 ? code(part) : part))))));

const drawWorkers = whenChanged((workers) => {
  const outcome = (heading, name) => [heading, (w) => number(w.outcomes[name] ?? 0), "number"];
  fill($("workers"), workers.length === 0 ? empty("No worker is running.") : table(workers, [
    ["Host", (w) => brief(w.host, 40)],
    ["PID", (w) => w.pid],
    ["State", (w) => (w.trouble ? badge("bad", "not ready") : w.standby ? badge("plain", "standby") : badge("good", "running"))],
    ["Started", (w) => time(w.started)],
    ["Build", (w) => code(w.build), "wide"],
    ["In flight", (w) => number(w.in_flight), "number"],
    outcome("Done", "done"), outcome("Duplicates", "duplicate"), outcome("Retries", "retry"), outcome("Dead", "dead"),
  ]));
});

function age(seconds) {
  const [size, unit] = [[86400, "d"], [3600, "h"], [60, "min"]].find(([size]) => seconds >= 2 * size) ?? [1, "s"];
  return `${Math.floor(seconds / size)} ${unit}`;
}

const drawPartitions = whenChanged((partitions) => {
  $("partitions-card").hidden = partitions.length === 0;
  fill($("partitions"), table(partitions, [
    ["Partition", (p) => p.partition],
    ["Owner", (p) => (p.owner ? `${brief(p.host, 40)} (pid ${p.pid})` : badge("bad", "none")), "wide"],
    ["Backlog", (p) => number(p.backlog), "number"],
    ["Unsettled", (p) => number(p.unsettled), "number"],
    ["Oldest", (p) => p.oldest_sequence > 0 && `${age(p.oldest_age_seconds)} (sequence ${p.oldest_sequence})`, "number"],
  ]));
});

// rateMeter turns heartbeats into outcomes per second. Each worker is timed by its
// own heartbeats, which do not keep step with the page's polls.
function rateMeter() {
  let known = new Map();
  return (workers) => {
    known = new Map(workers.map((w) => {
      const last = known.get(w.id);
      const now = { seen: Date.parse(w.seen), outcomes: w.outcomes, polled: Date.now() };
      if (!last) return [w.id, now];
      if (now.seen <= last.seen) return [w.id, now.polled - last.polled < 2000 ? last : { ...last, rates: {} }];
      now.rates = Object.fromEntries(Object.entries(now.outcomes).map(([name, n]) =>
        [name, (n - (last.outcomes[name] ?? 0)) * 1000 / (now.seen - last.seen)]));
      return [w.id, now];
    }));
    const all = [...known.values()];
    if (all.length > 0 && all.every((w) => !w.rates)) return null;
    return (name) => all.reduce((sum, w) => sum + (w.rates?.[name] ?? 0), 0);
  };
}

// steadier counts as retrying only what stays so for several polls. A message that
// came after its worker's last heartbeat looks like a retry for a moment.
function steadier() {
  let recent = [];
  return (s) => {
    recent = [...recent.slice(-4), s.retrying];
    const retrying = s.workers.length > 0 ? Math.min(...recent) : s.retrying;
    return { ...s, retrying, in_flight: s.in_flight + s.retrying - retrying };
  };
}

// watchStatus also tells each status to the other parts of the page.
export function watchStatus(api, name, tell) {
  const throughput = new Chart("throughput", { done: "accent", duplicate: "good", retry: "warn", dead: "bad" });
  const backlog = new Chart("backlog", { backlog: "accent", "in flight": "good", retrying: "warn" });
  const meter = rateMeter();
  const steady = steadier();
  let paused = false;

  async function refresh() {
    let s;
    try {
      s = steady(await api("status"));
    } catch (error) {
      health("bad", "no answer");
      return trouble(error.message);
    }
    trouble();
    paused = s.paused;
    health(...(paused ? ["warn", "paused"] : s.stalls.length ? ["bad", "stalled"] : ["good", "running"]));
    fill($("source"), s.stream && `reads stream ${s.stream}${s.ordered ? ", in order" : ""}`);
    fill($("pause"), paused ? "Resume" : "Pause").hidden = false;
    drawTiles(s);
    drawStalls([...s.stalls, ...s.notes]);
    drawPartitions(s.partitions);
    drawWorkers(s.workers);
    tell(s);
    backlog.add([s.backlog, s.in_flight, s.retrying]);
    const rate = meter(s.workers);
    if (rate) throughput.add(["done", "duplicate", "retry", "dead"].map(rate));
  }

  $("pause").onclick = async () => {
    const verb = paused ? "resume" : "pause";
    const consequence = "No worker gets messages, timers or redrives until it is resumed.";
    if (!paused && !await ask({ question: `Pause ${name}?`, consequence, verb: "Pause" })) return;
    api(verb, {}).then(refresh, (error) => alert(error.message));
  };
  poll(1000, refresh);
}
