// A list that the visitor builds by hand. It is kept in localStorage, which all tabs share.

export class StoredList<Item> {
  #items = $state.raw<readonly Item[]>([]);
  /** True if the browser refused to keep the latest change. */
  unsaved = $state(false);

  constructor(
    private readonly key: string,
    private readonly isItem: (value: Partial<Item> | null) => boolean,
  ) {
    this.#read();
    addEventListener("storage", (event) => {
      if (event.key === key && !this.unsaved) this.#read();
    });
  }

  get items(): readonly Item[] {
    return this.#items;
  }

  set items(items: readonly Item[]) {
    this.#items = items;
    try {
      localStorage.setItem(this.key, JSON.stringify(items));
      this.unsaved = false;
    } catch {
      this.unsaved = true;
    }
  }

  /** Storage may be forbidden, or hold something else. */
  #read(): void {
    try {
      this.#items = JSON.parse(localStorage.getItem(this.key) ?? "[]").filter(this.isItem);
    } catch {
      this.#items = [];
    }
  }
}
