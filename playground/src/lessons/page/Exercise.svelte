<script lang="ts">
  import type { Snippet } from "svelte";
  import { route } from "../../shell/route.svelte.ts";
  import Cell from "./Cell.svelte";
  import { cellOf, getFolder } from "./cells.ts";
  import Listing from "./Listing.svelte";

  const { children, hint, cpu }: { children: Snippet; hint: Snippet; cpu?: boolean } = $props();

  const folderOf = getFolder();
</script>

<h2>Exercise</h2>
{@render children()}
<Cell name="exercise" label="Exercise" {cpu} />
<details>
  <summary>Hint</summary>
  <p>{@render hint()}</p>
</details>
{#if route.shows("solutions")}
  <Listing label="Solution" {...cellOf(folderOf(), "solution")} />
{/if}
