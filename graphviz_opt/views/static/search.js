// Finds nodes by name or op, among all that ever existed.

import { fill, html, number } from "./dom.js";
import { reveal } from "./navigation.js";

const MOST_RESULTS = 40;

export class Search {
  constructor(app) {
    this.app = app;
    this.input = html("input", {
      type: "search",
      placeholder: "Find a node or op  /",
      "aria-label": "Find a node by name or op",
      oninput: () => this.list(),
      onfocus: () => this.list(),
    });
    // Safari does not focus a clicked button, so the list would close before the click.
    this.results = html("div.gvo-results", { onmousedown: (event) => event.preventDefault() });
    this.element = html(
      "div.gvo-search",
      { onkeydown: (e) => this.key(e) },
      this.input,
      this.results,
    );
  }

  list() {
    const query = this.input.value.trim().toLowerCase();
    if (!query) return fill(this.results);
    const words = query.split(/\s+/);
    const found = [];
    for (const { id, versions } of this.app.history.nodes) {
      const matches = ({ name, op }) =>
        words.every((w) => `${name} ${op}`.toLowerCase().includes(w));
      const version = versions.find(matches);
      if (!version) continue;
      const rank = [version.name, version.op]
        .map((text) => text.toLowerCase())
        .reverse()
        .indexOf(query);
      found.push({ id, version, rank: id < 0 ? -2 : rank });
    }
    found.sort((a, b) => b.rank - a.rank);
    const rest = found.length - MOST_RESULTS;
    fill(
      this.results,
      found.slice(0, MOST_RESULTS).map((item) => this.result(item)),
      rest > 0 && html("p", {}, `and ${number(rest)} more: type more of the name`),
      !found.length && html("p", {}, "No node has that name or op."),
    );
  }

  result({ id, version }) {
    const onclick = () => {
      this.app.element.focus({ preventScroll: true });
      reveal(this.app, id);
    };
    return html(
      "button",
      { type: "button", onclick },
      html("b", {}, version.op),
      " ",
      version.name,
    );
  }

  key(event) {
    const stops = [this.input, ...this.results.querySelectorAll("button")];
    const move = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    if (move) stops[stops.indexOf(event.target) + move]?.focus();
    else if (event.key === "Enter" && event.target === this.input) stops[1]?.click();
    else if (event.key === "Escape") this.app.element.focus({ preventScroll: true });
    else return;
    event.preventDefault();
    event.stopPropagation();
  }
}
