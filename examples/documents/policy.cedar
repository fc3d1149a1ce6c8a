@id("anyone-may-call")
permit (principal, action == Action::"call", resource in Server::"docs");

@id("owner-or-read-all")
permit (principal, action == Action::"read", resource is Document)
when { principal in resource.owner || principal.scopes.contains("docs:read_all") };
