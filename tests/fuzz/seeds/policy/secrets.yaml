allow: [api.example.com]
secrets:
  API_KEY: {to: api.example.com}
  TOKEN: {to: [git.example.com, "*.example.com:8443"], file: /run/token, header: X-Token, exclusive: false}
proxy: {url: "http://proxy.example.com:3128", auth_file: /run/proxy}
