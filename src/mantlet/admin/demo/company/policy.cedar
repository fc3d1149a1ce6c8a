@id("sales-tools")
permit (principal in Team::"sales", action == Action::"call", resource);

@id("own-team-documents")
permit (principal, action == Action::"read", resource is Document)
when { principal in resource.owner };

@id("project-files")
permit (principal, action == Action::"read", resource in Folder::"project");

@id("sales-tables")
permit (principal in Team::"sales", action == Action::"read", resource is Table);

@id("coding-agent")
permit (principal, action, resource) when { principal.client == "claude-code" };
