<script lang="ts">
  import Command from "./Command.svelte";
</script>

<p class="hint">
  A server needs Node 20.19 or later, and a clone of shadergrad. Install in the clone first, or npx would fetch an
  unrelated package named “runner”.
</p>
<Command line="npm ci" label="the install line" />
