import { mount } from "svelte";
import App from "./shell/App.svelte";
import { prepareForOffline } from "./shell/offline.ts";
import "./shell/theme.css";

mount(App, { target: document.body });
prepareForOffline();
