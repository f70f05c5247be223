// The names of models that are not in the store: a Hub id, or a URL. A page loads the code that fetches one on demand.

export const HUB_ID = /^(\w[\w.-]*\/\w[\w.-]*)(?:@(\w[\w./-]*))?$/;
export const WEB_ADDRESS = /^https?:\/\//i;

/** "owner/name", "owner/name@revision", or the URL of a folder. A path such as "configs/small.json" is none. */
export function isRemoteModel(name: string): boolean {
  return WEB_ADDRESS.test(name) || (HUB_ID.test(name) && !/\.(json|ya?ml|nemo)$/i.test(name));
}

/** The parts of "owner/name@revision". Anything else, such as a URL, has neither. */
export function splitHubId(name: string): { id?: string; revision?: string } {
  const [, id, revision] = HUB_ID.exec(name) ?? [];
  return { id, revision };
}

/** The commit whose files are in a folder that `fetchModel` gave. */
export function commitIn(folder: string): string {
  return folder.slice(-40);
}
