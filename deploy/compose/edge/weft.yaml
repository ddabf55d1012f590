auth:
  keys:
    - {user: admin, key: "${ADMIN_KEY}", roles: [admin]}
    - {user: agent, key: "${AGENT_KEY}", roles: [agent]}

roles:
  admin: {allow: ["*"], admin: true}
  agent: {allow: ["*"]}
