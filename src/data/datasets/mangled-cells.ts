// Recognises cells that PowerShell, a spreadsheet or pandas mangled when it saved them, so that the debris is not
// trained on. Real text may be about JSON, Python or spreadsheets, so each check needs more than a resemblance.

const SPEAKER = "(human|gpt|bot|model|system|user|assistant)";

/**
 * What happened to the value, worded to follow its column's name. Undefined if it is intact. `inTable` means CSV or
 * TSV.
 */
export function describeMangling(value: unknown, inTable: boolean): string | undefined {
  const text: unknown = Array.isArray(value) ? value[0] : value;
  if (typeof text !== "string") return undefined;
  const isTypeName = (inTable || text !== value) && /^System\.(Object\[\]|Collections\.[\w.`[\], ]+)$/i.test(text);
  if (isTypeName || (/^@\{.*\}$/s.test(text) && hasMessageKeys(text, (key) => `[{ ]${key}=`))) {
    return "was flattened by PowerShell. Save the rows with ConvertTo-Json -Depth 10";
  }
  if (inTable && /^#(NAME\?|VALUE!|REF!)$/.test(text)) {
    return "holds a spreadsheet's error, as text that starts with =, + or - can become";
  }
  const quote = /^\[\s*\{\s*(["'])(role|from|content|value)\1/.exec(text)?.[1];
  if (!quote || !hasMessageKeys(text, (key) => `${quote}${key}${quote}\\s*:\\s*${quote}?`)) return undefined;
  // The text without its quoted strings.
  const outline = text.replace(/\\./gs, "").replace(/"[^"]*"?|'[^']*'?/g, "");
  const isOpen = outline.split("[").length > outline.split("]").length;
  const hasProse = /\p{L}/u.test(outline.replace(/:\s*[\w.+-]+/g, ""));
  const isTruncated = isOpen && !hasProse;
  if (quote === "'" && (isTruncated || outline.trimEnd().endsWith("}]"))) {
    return "holds messages as Python prints them. Save the rows with to_json()";
  }
  return isTruncated ? "holds messages that are cut short. Excel keeps 32,767 characters" : undefined;
}

/** `written` gives the regular expression for a key, up to its value. */
function hasMessageKeys(text: string, written: (key: string) => string): boolean {
  const has = (key: string, value = ""): boolean => new RegExp(written(key) + value, "i").test(text);
  return (has("role") && has("content")) || (has("from", `${SPEAKER}\\b`) && has("value"));
}
