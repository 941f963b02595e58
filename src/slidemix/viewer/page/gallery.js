// All the cells of a smear, in the order of a score. More are added as the end comes into sight.

import { markCard, ownCard } from "./cards.js";

const BATCH = 120;

export class Gallery {
  constructor(element) {
    this.element = element;
    this.end = new IntersectionObserver(([entry]) => entry.isIntersecting && this.grow(), { root: element, rootMargin: "400px" });
  }

  show(shown, layer, lowestFirst, row) {
    if (shown !== this.case || layer !== this.layer || lowestFirst !== this.lowestFirst) {
      Object.assign(this, { case: shown, layer, lowestFirst, rows: shown.ranked(layer, (slide) => !slide.tile) });
      if (lowestFirst) this.rows.reverse();
      this.element.replaceChildren();
      this.element.scrollTop = 0;
      this.grow();
    }
    while (this.element.children.length <= this.rows.indexOf(row)) this.grow();
    markCard(this.element, row);
  }

  grow() {
    const { element } = this, count = element.children.length;
    element.append(...this.rows.slice(count, count + BATCH).map((row) => ownCard(this.case, this.layer, row)));
    this.end.disconnect();
    if (element.children.length < this.rows.length) this.end.observe(element.lastChild);
  }

  neighbour(row, step) {
    return this.rows[row === undefined ? 0 : this.rows.indexOf(row) + step];
  }
}
