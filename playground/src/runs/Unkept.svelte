<script lang="ts">
  import { route } from "../shell/route.svelte.ts";
  import type { Run } from "../train/run.svelte.ts";

  const { run }: { run: Run } = $props();
</script>

<p class="problem" role="alert">
  The browser's storage is full, so this run's newest steps last only as long as this tab.
  {run.busy ? "Pause to download the run" : "Download the run below"}, or delete old ones under
  <a href={route.to("runs")}>Runs</a>.
</p>
