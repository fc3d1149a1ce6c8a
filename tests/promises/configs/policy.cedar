permit (principal, action, resource) unless { resource is Document };
permit (principal, action, resource is Document) when { principal in resource.owner };
@id("no-pay") forbid (principal, action, resource in Table::"shop.pay");
