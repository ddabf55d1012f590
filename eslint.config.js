import js from "@eslint/js";
import globals from "globals";

export default [
  js.configs.recommended,
  { ignores: ["internal/edge/console/**", "test/e2e/js/browser/**"], languageOptions: { globals: globals.node } },
  { files: ["internal/edge/console/**/*.js", "test/e2e/js/browser/*.js"], languageOptions: { globals: globals.browser } },
];
