// The words above the pictures: where we are, and why it happened.

import { counted, html, link, number, withShortNames } from "./dom.js";

export function caption(app) {
  const { history, view } = app;
  const { step, refusal, pass } = view;
  const parts = step
    ? ofStep(app, step)
    : refusal
      ? ofRefusal(app, refusal)
      : pass
        ? ofPass(app, pass)
        : ofSpan(app);
  const doc = history.rules?.[(step ?? refusal)?.rule]
    ?.split("\n\n")[0]
    .replace(/\s*->\s*/g, " → ");
  const reason = withShortNames(parts.reason);
  return [
    html("div.gvo-kicker", {}, parts.kicker),
    html(
      reason.length > 170 ? "p.gvo-reason.long" : "p.gvo-reason",
      { title: parts.reason },
      reason,
    ),
    html("p.gvo-aside", {}, parts.aside, doc && html("span", {}, doc)),
  ];
}

function tag(text, kind = "plain") {
  return html(`span.gvo-tag.${kind}`, {}, text);
}

function ofStep({ history, view, findings }, step) {
  const alike = history.kinds.get(`${step.pass}/${step.rule}`);
  const repeat = `${number(alike.indexOf(step) + 1)} of ${number(alike.length)} times`;
  return {
    kicker: [
      tag(`Step ${number(step.number)} of ${number(history.end)}`),
      html("span", {}, `${view.pass.name} › ${step.rule}`),
      alike.length > 1 && html("span.gvo-times", {}, repeat),
      step.number === findings.badStep && tag("✗ This step changes the results", "bad"),
    ],
    reason: step.reason,
  };
}

function ofRefusal({ history, view, host }, refusal) {
  const { missing } = refusal;
  const meaning = missing.map((name) => history.permissions[name]).join(", and ");
  const allow = () => host.request({ action: "allow", refusal: refusal.number });
  const offer = host.request
    ? html(
        "button.gvo-action",
        { type: "button", onclick: allow },
        `Allow ${missing.join(" and ")}`,
      )
    : html("code", {}, `allow=${JSON.stringify(missing)}`);
  return {
    kicker: [tag("! Refused", "refused"), html("span", {}, `${view.pass.name} › ${refusal.rule}`)],
    reason: refusal.reason,
    aside: missing.length > 0 && [offer, html("span", {}, `Then ${meaning}. `)],
  };
}

function ofPass(app, pass) {
  const index = app.history.passes.indexOf(pass);
  const refusals = app.history.refusals.filter((refusal) => refusal.pass === index);
  const steps = pass.stop - pass.start;
  return {
    kicker: [tag(`Pass ${index + 1} of ${app.history.passes.length}`), html("span", {}, pass.name)],
    reason: pass.warning ?? pass.summary,
    aside: [
      steps
        ? link(counted(steps, "step"), () => app.go({ step: pass.start + 1 }))
        : html("span", {}, "It changed nothing here. "),
      refusals.length > 0 &&
        link(counted(refusals.length, "refusal"), () => app.go({ refusal: refusals[0].number })),
    ],
  };
}

function ofSpan(app) {
  const { history, view, findings } = app;
  const steps = history.steps.slice(view.from, view.to);
  const passes = new Set(steps.map((step) => step.pass)).size;
  const isWhole = steps.length === history.end;
  const done = steps.length
    ? `${counted(steps.length, "step")} in ${counted(passes, "pass", "passes")} turned the graph on the left into the one on the right.`
    : isWhole
      ? "No rule changed this graph."
      : "The graph at one point of the pipeline.";
  const bad = findings.badStep;
  return {
    kicker: [
      tag(isWhole ? "Overview" : `Steps ${view.from} to ${view.to}`),
      bad && link(`✗ Step ${bad} changes the results`, () => app.go({ step: bad })),
    ],
    reason: (isWhole && history.summary) || done,
    aside: html(
      "span",
      {},
      history.end > 0 && "Press → to go through the steps. ",
      history.blocks.length > 1
        ? `Click a block to go into it, ${app.host.canLayOut ? "its + to expand it, " : ""}or a node to inspect it.`
        : "Click a node to inspect it.",
    ),
  };
}
