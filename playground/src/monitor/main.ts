import { mount } from "svelte";
import Monitor from "./Monitor.svelte";
import "../shell/theme.css";

mount(Monitor, { target: document.body });
