// Hands a file to the browser's downloads.

/** The browser reads a download's address some time after the click. */
const ADDRESS_LIFE_MS = 60_000;

export function downloadFile(file: File): void {
  const href = URL.createObjectURL(file);
  Object.assign(document.createElement("a"), { href, download: file.name }).click();
  setTimeout(() => URL.revokeObjectURL(href), ADDRESS_LIFE_MS);
}

export function downloadRows(name: string, rows: readonly object[]): void {
  const lines = rows.map((row) => `${JSON.stringify(row)}\n`);
  downloadFile(new File(lines, name, { type: "application/jsonl" }));
}
