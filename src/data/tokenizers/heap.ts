/** A binary heap. The item that outranks all others comes out first. */
export class Heap<Item> {
  private readonly items: Item[] = [];
  private readonly outranks: (a: Item, b: Item) => boolean;

  constructor(outranks: (a: Item, b: Item) => boolean) {
    this.outranks = outranks;
  }

  push(item: Item): void {
    const { items, outranks } = this;
    let at = items.length;
    while (at > 0 && outranks(item, items[(at - 1) >> 1])) {
      items[at] = items[(at - 1) >> 1];
      at = (at - 1) >> 1;
    }
    items[at] = item;
  }

  pop(): Item | undefined {
    const { items, outranks } = this;
    const top = items[0];
    const last = items.pop();
    if (last === undefined || items.length === 0) return last;
    let at = 0;
    for (let child = 1; child < items.length; child = 2 * at + 1) {
      if (child + 1 < items.length && outranks(items[child + 1], items[child])) child++;
      if (!outranks(items[child], last)) break;
      items[at] = items[child];
      at = child;
    }
    items[at] = last;
    return top;
  }
}
