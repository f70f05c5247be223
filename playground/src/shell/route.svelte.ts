// Where the visitor is, and with which settings: "#/lessons/attention?seed=3". It all follows the "#", so the page
// works from any sub-path of a static host, and that host never sees a setting.

/** These belong to the whole page, so links carry them along. */
const STICKY = ["embed", "hide"];

export type Params = Readonly<Record<string, string | undefined>>;

function parse(): { path: string[]; params: URLSearchParams } {
  const [path, query = ""] = location.hash.slice(1).split(/\?(.*)/s);
  return { path: path.split("/").filter(Boolean), params: new URLSearchParams(query) };
}

function hashOf(path: string, params: Params): string {
  const query = new URLSearchParams(
    Object.entries(params).filter((entry): entry is [string, string] => entry[1] !== undefined),
  );
  return `#/${path}${query.size > 0 ? `?${query}` : ""}`;
}

class Route {
  #place = $state.raw(parse());
  readonly #params: Params = $derived(Object.fromEntries(this.#place.params));

  /** Where each view was left. */
  readonly #left = new Map<string, Params>();

  constructor() {
    addEventListener("hashchange", () => {
      if (this.path.length <= 1) this.#left.set(this.path[0] ?? "train", this.params);
      this.#place = parse();
    });
  }

  /** The view first, and then its own parts. */
  get path(): readonly string[] {
    return this.#place.path;
  }

  get params(): Params {
    return this.#params;
  }

  /** Changes some parameters in place. `undefined` removes one. */
  set(params: Params): void {
    this.replace({ ...this.params, ...params });
  }

  /** Changes all of the view's parameters in place. */
  replace(params: Params): void {
    history.replaceState(null, "", this.to(this.path.join("/"), params));
    this.#place = parse();
  }

  /** For a link, as in `route.to("inside", { model })`. */
  to(path: string, params: Params = {}): string {
    return hashOf(path, { ...params, ...Object.fromEntries(STICKY.map((key) => [key, this.params[key]])) });
  }

  /** A link back to a view, with the settings that it had. */
  backTo(view: string): string {
    return this.to(
      view,
      (this.path[0] ?? "train") === view && this.path.length <= 1 ? this.params : this.#left.get(view),
    );
  }

  /** An embedding page can hide parts by name, with "hide=a,b". */
  shows(part: string): boolean {
    return !this.params.hide?.split(",").includes(part);
  }
}

export const route = new Route();
