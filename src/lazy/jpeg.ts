// libjpeg-turbo as plain JavaScript, so it needs no .wasm file and no exception in a content security policy.

export { default as startLibjpeg } from "@cornerstonejs/codec-libjpeg-turbo-8bit/decode";
