// The notebook files edits and passes under a lesson's folder, whose number changes when a lesson is put before it.

const KEY = /^(shadergrad\.lessons\.)\d+-([^/]+)(\/.+)$/;

/** Moves what is stored for each lesson to the folder that the lesson has now. */
export function renumber(lessons: readonly { folder: string; slug: string }[]): void {
  try {
    for (const [key, value] of Object.entries<string>(localStorage)) {
      const [, prefix, slug, name] = KEY.exec(key) ?? [];
      const lesson = lessons.find((lesson) => lesson.slug === slug);
      if (!lesson || key === prefix + lesson.folder + name) continue;
      // The two keys are as long as each other, so in this order the move works in a full storage too.
      localStorage.removeItem(key);
      localStorage.setItem(prefix + lesson.folder + name, value);
    }
  } catch {
    // Where storage is forbidden, there is nothing to move.
  }
}
