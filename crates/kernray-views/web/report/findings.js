// What `kernray explain` says of the recording, whatever is selected.

import { faint, fieldList, find, make } from "#dom";
import { counted, grouped } from "#format";
import { explanation, facts } from "#profile";
import { derived } from "#store";

/**
 * As `explain --format json` has them.
 * @typedef {{ code: string, severity: string, message: string, fix: string | null }} Note
 * @typedef {{ path: string, kind: string, trust: string, evidence: string }} Source
 * @typedef {{ path: string, outcome: string, evidence: string | null }} Trial
 * @typedef {{ samples: number, unnamed: number }} Counts
 * @typedef {Counts & { dso: string, path: string, build_id: string | null, source: Source | null,
 *   reasons: Record<string, number>, trials: Trial[] }} Coverage
 * @typedef {{ notes: Note[], machines: (Counts & { machine: string, objects: Coverage[] })[] }}
 *   Explanation
 */

export const warnings = explanation.notes.filter((note) => note.severity === "warning").length;

/** @param {string} text @param {string} tone */
export const badge = (text, tone) => make("span", { class: `badge ${tone}` }, text);

/** Commands stand in backquotes. @param {string} text */
const prose = (text) => text.split("`").map((it, index) => (index % 2 ? make("code", {}, it) : it));

/** @param {Note} note */
const card = ({ code, severity, message, fix }) =>
  make(
    "div",
    { class: "note" },
    make("p", {}, ...prose(message), badge(code, severity)),
    fix ? make("p", {}, make("b", {}, "Fix: "), ...prose(fix)) : "",
  );

/** Why a function has no name, if it has none. @param {import("#profile").Func} func */
export function noteOn({ note }) {
  return note === null ? "" : card(explanation.notes[note]);
}

/** @param {Counts} counts */
function summary({ samples, unnamed }) {
  if (samples === 0) return "only as a caller";
  const rest = unnamed === 0 ? "all named" : `${grouped(unnamed)} unnamed`;
  return `${counted(samples, "sample")}, ${rest}`;
}

/** @param {Coverage} coverage */
function object(coverage) {
  const { dso, path, build_id, source, reasons, trials } = coverage;
  /** @type {[string, string][]} */
  const fields = [["path", path]];
  if (build_id) fields.push(["build id", build_id]);
  if (source)
    fields.push(["used", `${source.path} (${source.kind})`], [source.trust, source.evidence]);
  for (const [reason, samples] of Object.entries(reasons)) {
    fields.push(["unnamed", `${samples ? counted(samples, "sample") : "callers"}: ${reason}`]);
  }
  for (const { path, outcome, evidence } of trials) {
    if (outcome !== "used") fields.push([outcome, `${path} ${evidence ?? ""}`]);
  }
  const verdict = source ? badge(source.trust, source.trust) : badge("no symbols", "warning");
  return make(
    "details",
    {},
    make("summary", {}, dso, verdict, faint(summary(coverage))),
    fieldList(fields),
  );
}

export const paint = derived(
  () => [],
  () => {
    const { notes, machines } = explanation;
    const panel = find("#findings");
    panel.append(make("h2", {}, "Findings"), ...notes.map(card));
    if (notes.length === 0) panel.append(faint("There are none."));
    panel.append(make("h2", {}, "Where the names came from"));
    for (const machine of machines) {
      panel.append(make("h3", {}, `${machine.machine}: ${summary(machine)}`));
      for (const coverage of machine.objects) panel.append(object(coverage));
    }
    panel.append(make("h2", {}, "Recording"), fieldList(Object.entries(facts)));
  },
);
