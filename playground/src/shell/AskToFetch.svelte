<script lang="ts">
  import { allow } from "./allowed.ts";

  const { names }: { names: readonly string[] } = $props();
</script>

<div class="card">
  <p>This model needs <code>{names.join(", ")}</code>, which comes from another site.</p>
  <p><button type="button" class="primary" onclick={() => allow(names)}>Download it</button></p>
</div>

<style>
  code {
    overflow-wrap: anywhere;
  }
</style>
