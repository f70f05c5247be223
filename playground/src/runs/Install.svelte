<script lang="ts">
  import Command from "./Command.svelte";
</script>

<p class="hint">
  In a clone of shadergrad, with Node 20.19 or later, install first. Otherwise npx would fetch an unrelated package
  named “runner”.
</p>
<Command line="npm ci" label="the install line" />
