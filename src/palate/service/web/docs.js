import { storedKey } from "./api.js";

const viewer = SwaggerUIBundle({
  url: "/openapi.json",
  dom_id: "#api",
  deepLinking: true,
  defaultModelExpandDepth: 3,
  validatorUrl: null, // or it would send the description to another site
  onComplete: () => storedKey() && viewer.preauthorizeApiKey("bearer", storedKey()),
});
