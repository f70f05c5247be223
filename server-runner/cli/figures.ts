// Numbers as people read them.

export function grouped(value: number): string {
  return Math.round(value).toLocaleString("en-US");
}

export function counted(count: number, noun: string): string {
  return `${grouped(count)} ${noun}${count === 1 ? "" : "s"}`;
}

export function byteSize(bytes: number): string {
  return bytes < 2 ** 30 ? `${grouped(Math.ceil(bytes / 2 ** 20))} MiB` : `${(bytes / 2 ** 30).toFixed(1)} GiB`;
}

export function duration(seconds: number): string {
  const whole = Math.round(seconds);
  const [hours, minutes] = [Math.floor(whole / 3600), Math.floor(whole / 60) % 60];
  const padded = (value: number): string => String(value).padStart(2, "0");
  if (hours > 0) return `${hours}h ${padded(minutes)}m`;
  return minutes > 0 ? `${minutes}m ${padded(whole % 60)}s` : `${whole}s`;
}

function metricText(value: number): string {
  if (Number.isInteger(value)) return grouped(value);
  return Math.abs(value) < 0.01 ? value.toExponential(2) : Number(value).toFixed(4);
}

/** Each metric after its name in metrics.jsonl. */
export function metricsText(metrics: Record<string, number>): string {
  return Object.entries(metrics)
    .map(([name, value]) => `${name} ${metricText(value)}`)
    .join("  ");
}

/** Two evaluations side by side, with a line for each metric. */
export function metricsTable(titles: readonly string[], [first, second]: readonly Record<string, number>[]): string {
  const cell = (value?: number): string => (value === undefined ? "-" : metricText(value));
  const lines = Object.keys({ ...first, ...second }).map((name) => {
    const change = second[name] - first[name];
    const signed = Number.isFinite(change) ? `${change > 0 ? "+" : ""}${metricText(change)}` : "-";
    return [name, cell(first[name]), cell(second[name]), signed];
  });
  const rows = [["", ...titles, "Change"], ...lines];
  const widths = rows[0].map((_, column) => Math.max(...rows.map((row) => row[column].length)));
  return rows
    .map((row) =>
      row.map((text, column) => (column ? text.padStart(widths[column]) : text.padEnd(widths[0]))).join("  "),
    )
    .join("\n");
}
