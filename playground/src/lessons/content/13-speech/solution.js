// A path has one string for each frame. "-" is the blank.
// collapse(["-", "do", "do", "-", "re"]) is ["do", "re"].
export function collapse(path) {
  return path.filter((piece, frame) => piece !== "-" && piece !== path[frame - 1]);
}
