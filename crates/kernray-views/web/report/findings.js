// What `kernray explain` says of the recording, whatever is selected.

import { faint, fieldList, find, make } from "#dom";
import { counted, grouped } from "#format";
import { filters, recordings } from "#profile";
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
 * @typedef {{ name: string, facts: Record<string, string>, explanation: Explanation }} Recording
 */

export const warnings = recordings
  .flatMap(({ explanation }) => explanation.notes)
  .filter((note) => note.severity === "warning").length;

/** @param {string} text @param {string} tone */
export const badge = (text, tone) => make("span", { class: `badge ${tone}` }, text);

/** Commands stand in backquotes. @param {string} text */
export const prose = (text) =>
  text.split("`").map((it, index) => (index % 2 ? make("code", {}, it) : it));

/** @param {Note} note */
export const card = ({ code, severity, message, fix }) =>
  make(
    "div",
    { class: "note" },
    make("p", {}, ...prose(message), badge(code, severity)),
    fix ? make("p", {}, make("b", {}, "Fix: "), ...prose(fix)) : "",
  );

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

/** @param {Recording} recording */
function account({ name, facts, explanation: { notes, machines } }) {
  const heading = (/** @type {string} */ title) =>
    make("h2", {}, title, recordings.length > 1 ? faint(` ${name}`) : "");
  /** @type {[string, string][]} */
  const exported = filters.length > 0 ? [["exported with", filters.join(" ")]] : [];
  return [
    heading("Findings"),
    ...(notes.length > 0 ? notes.map(card) : [faint("There are none.")]),
    heading("Where the names came from"),
    ...machines.flatMap((machine) => [
      make("h3", {}, `${machine.machine}: ${summary(machine)}`),
      ...machine.objects.map(object),
    ]),
    heading("Recording"),
    fieldList([...Object.entries(facts), ...exported]),
  ];
}

export const paint = derived(
  () => [],
  () => {
    for (const part of recordings.flatMap(account)) find("#findings").append(part);
  },
);
